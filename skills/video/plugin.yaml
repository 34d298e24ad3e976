hosts: [www.youtube.com, "*.googlevideo.com"]
packages: [yt-dlp]
tools:
  info:
    description: "Get the title, uploader, length, description and chapters of a video on YouTube or another site, and its subtitles as a transcript to summarise."
    command: python3 video.py info
    timeout: 5m
    parameters:
      type: object
      properties:
        url: {type: string, description: "The http(s) URL of one video"}
        subtitles: {type: string, description: "A language code such as en, to get the subtitles too"}
      required: [url]
  download:
    description: "Download a video, or only its audio, from YouTube or another site as a file."
    command: python3 video.py download
    timeout: 30m
    parameters:
      type: object
      properties:
        url: {type: string, description: "The http(s) URL of one video"}
        audio_only: {type: boolean}
        max_mb: {type: integer, description: "1 to 2000. Default 50, the most that send_file takes"}
      required: [url]
