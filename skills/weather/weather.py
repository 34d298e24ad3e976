"""Prints Open-Meteo's forecast for the place that the JSON on stdin names."""

import json
import os
import re
import sys
import unicodedata
from datetime import date
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

Json = dict[str, Any]

WMO_CODES = {
    0: "clear",
    1: "mostly clear",
    2: "partly cloudy",
    3: "overcast",
    45: "fog",
    48: "freezing fog",
    51: "light drizzle",
    53: "drizzle",
    55: "heavy drizzle",
    56: "light freezing drizzle",
    57: "heavy freezing drizzle",
    61: "light rain",
    63: "rain",
    65: "heavy rain",
    66: "light freezing rain",
    67: "heavy freezing rain",
    71: "light snow",
    73: "snow",
    75: "heavy snow",
    77: "snow grains",
    80: "light showers",
    81: "showers",
    82: "violent showers",
    85: "light snow showers",
    86: "heavy snow showers",
    95: "thunderstorm",
    96: "thunderstorm with hail",
    99: "thunderstorm with heavy hail",
}
COUNTRY_CODES = {
    "uk": "gb",
    "britain": "gb",
    "great britain": "gb",
    "usa": "us",
    "united states of america": "us",
    "uae": "ae",
    "netherlands": "nl",
    "czech republic": "cz",
    "turkey": "tr",
}
# For each system: what to ask the server for, and how to label it.
UNITS: dict[str, tuple[dict[str, str], dict[str, str]]] = {
    "metric": ({}, {"degrees": "°C", "speed": "km/h", "depth": "mm"}),
    "imperial": (
        {
            "temperature_unit": "fahrenheit",
            "wind_speed_unit": "mph",
            "precipitation_unit": "inch",
        },
        {"degrees": "°F", "speed": "mph", "depth": "in"},
    ),
}
# The variables to ask for, and their wording.
CURRENT = {
    "weather_code": "{}",
    "temperature_2m": "{}{degrees}",
    "apparent_temperature": "feels like {}{degrees}",
    "relative_humidity_2m": "humidity {}%",
    "wind_speed_10m": "wind {} {speed}",
}
HOURLY = {
    "weather_code": "{}",
    "temperature_2m": "{}{degrees}",
    "precipitation_probability": "{}% chance of precipitation",
}
DAILY = {
    "weather_code": "{}",
    "temperature_2m_min": "low {}{degrees}",
    "temperature_2m_max": "high {}{degrees}",
    "precipitation_probability_max": "{}% chance of precipitation",
    "precipitation_sum": "{} {depth}",
    "wind_speed_10m_max": "wind to {} {speed}",
    "sunrise": "sunrise {}",
    "sunset": "sunset {}",
}
COORDINATES = re.compile(r"([-+]?\d{1,3}(?:\.\d+)?)\s*,\s*([-+]?\d{1,3}(?:\.\d+)?)")


def get(setting: str, path: str, query: Json) -> Json:
    server = os.environ[setting].rstrip("/")
    if not server.startswith(("http://", "https://")):
        sys.exit(f"The setting {setting} must start with http:// or https://.")
    try:
        with urlopen(f"{server}{path}?{urlencode(query, safe=',')}") as response:
            answer = json.load(response)
    except HTTPError as error:
        body = error.read(500).decode(errors="replace").strip()
        sys.exit(f"HTTP {error.code} for {server}: {body}")
    except (OSError, HTTPException) as error:
        sys.exit(f"Could not reach {server}: {error}")
    except ValueError:
        answer = None
    if not isinstance(answer, dict):
        sys.exit(f"{server} did not answer as Open-Meteo does.")
    return answer


def fold(name: str) -> str:
    """Drops case, accents and full stops."""
    letters = unicodedata.normalize("NFKD", name.casefold().replace(".", "").strip())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def label(place: Json) -> str:
    parts = (place.get(key) for key in ("name", "admin1", "country"))
    return ", ".join(dict.fromkeys(part for part in parts if part))


def lies_in(place: Json, regions: list[str], levels: list[str]) -> bool:
    names = {fold(place.get(level) or "") for level in levels}
    return all(names & {region, COUNTRY_CODES.get(region)} for region in regions)


def locate(text: str) -> Json:
    if match := COORDINATES.fullmatch(text):
        latitude, longitude = map(float, match.groups())
        if abs(latitude) > 90 or abs(longitude) > 180:
            sys.exit("Give the latitude (-90 to 90), then the longitude (-180 to 180).")
        return {"name": text, "latitude": latitude, "longitude": longitude}
    name, *rest = (part.strip() for part in text.split(","))
    if not name:
        sys.exit("`place` needs the name of a town, or coordinates.")
    found = get("GEOCODING_URL", "/v1/search", {"name": name, "count": 100})
    places: list[Json] = found.get("results") or []
    if not places:
        sys.exit(f'Found no "{name}". Write it as "Town, Region", or give coordinates.')
    regions = [fold(part) for part in rest if part]
    # A state wins over a county of the same name.
    wide = ["country", "country_code", "admin1"]
    for levels in (wide, [*wide, "admin2", "admin3", "admin4"]):
        for place in places:
            if lies_in(place, regions, levels):
                return place
    known = list(dict.fromkeys(map(label, places)))[:10]
    sys.exit(f'Found no "{text}". Spell the region out, or pick: {"; ".join(known)}')


def describe(values: Json, wording: dict[str, str], labels: dict[str, str]) -> str:
    parts = []
    for key, template in wording.items():
        value = values.get(key)
        if value is None:
            continue
        if key == "weather_code":
            value = WMO_CODES.get(value, f"WMO code {value}")
        elif key in ("sunrise", "sunset"):
            value = value.partition("T")[2]
        else:
            value = f"{round(value, 2):g}" if key.endswith("_sum") else round(value)
        parts.append(template.format(value, **labels))
    return ", ".join(parts) or "no data"


def rows(columns: Json) -> list[Json]:
    return [dict(zip(columns, values)) for values in zip(*columns.values())]


def main() -> None:
    arguments = json.load(sys.stdin)
    days, hours = arguments.get("days") or 3, arguments.get("hours") or 0
    if not (1 <= days <= 16 and 0 <= hours <= 48):
        sys.exit("`days` is 1 to 16, and `hours` is 0 to 48.")
    system = os.environ["UNITS"].strip().lower()
    if system not in UNITS:
        sys.exit("The setting UNITS must be metric or imperial.")
    units, labels = UNITS[system]

    place = locate(arguments["place"].strip())
    query = {
        "latitude": place["latitude"],
        "longitude": place["longitude"],
        "timezone": "auto",
        "forecast_days": days,
        "current": ",".join(CURRENT),
        "daily": ",".join(DAILY),
        **units,
    }
    if hours:
        query |= {"hourly": ",".join(HOURLY), "forecast_hours": hours}
    forecast = get("FORECAST_URL", "/v1/forecast", query)
    if "current" not in forecast or "daily" not in forecast:
        sys.exit("The server's answer holds no forecast.")

    print(f"{label(place)} ({forecast.get('timezone', 'local time')})")
    print(f"Now: {describe(forecast['current'], CURRENT, labels)}")
    for row in rows(forecast["daily"]):
        day = date.fromisoformat(row["time"])
        print(f"{day:%a %F}: {describe(row, DAILY, labels)}")
    for row in rows(forecast.get("hourly", {})):
        day, hour = date.fromisoformat(row["time"][:10]), row["time"][11:]
        print(f"{day:%a} {hour}: {describe(row, HOURLY, labels)}")
    print("Weather data by Open-Meteo.com (CC BY 4.0)")


if __name__ == "__main__":
    main()
