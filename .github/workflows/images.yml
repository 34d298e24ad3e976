# A tag such as v0.5.0 publishes steward, steward-sandbox and steward-browser under the repository's owner.
name: Images

on:
  push:
    tags: ["v*"]

permissions:
  contents: read
  packages: write

env:
  IMAGES: steward steward-sandbox steward-browser
  REGISTRY: ghcr.io
  TOKEN: ${{ github.token }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      STEWARD_IMAGE_TAG: ${{ github.ref_name }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - name: Build and push
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for image in $IMAGES; do
            scripts/build-images "$image"
            name=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/$image:$STEWARD_IMAGE_TAG
            docker tag "$image:$STEWARD_IMAGE_TAG" "$name"
            docker push "$name"
          done

  join:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - name: Give both architectures one name
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for image in $IMAGES; do
            name=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/$image
            docker buildx imagetools create --tag "$name:$GITHUB_REF_NAME" --tag "$name:latest" \
              "$name:$GITHUB_REF_NAME-amd64" "$name:$GITHUB_REF_NAME-arm64"
          done
