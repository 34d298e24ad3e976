ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE}
RUN apt-get update -qq --error-on=any \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o Dpkg::Use-Pty=0 \
      chromium-headless-shell fonts-liberation fonts-noto-color-emoji fonts-wqy-microhei python3 tzdata \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m compileall -q /usr/lib/python3.11
COPY *.py /driver/
RUN chmod 644 /driver/*.py && python3 -m compileall -q /driver
ENV LANG=C.UTF-8
CMD ["python3", "/driver/driver.py"]
