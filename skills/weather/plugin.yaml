hosts: ["${FORECAST_URL}", "${GEOCODING_URL}"]
settings:
  UNITS: {description: "metric or imperial", default: metric}
  FORECAST_URL: {description: "The forecast server, without /v1", default: "https://api.open-meteo.com"}
  GEOCODING_URL: {description: "The geocoding server, without /v1", default: "https://geocoding-api.open-meteo.com"}
tools:
  forecast:
    description: "Get the current weather and the forecast for a place: temperature, rain, snow, wind, sunrise and sunset."
    command: python3 weather.py
    parameters:
      type: object
      properties:
        place: {type: string, description: "Such as Oslo; Paris, Texas; or 48.85, 2.35"}
        days: {type: integer, description: "1 to 16, from today. Default 3"}
        hours: {type: integer, description: "Also list this many coming hours, up to 48"}
      required: [place]
