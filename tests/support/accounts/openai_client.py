"""Talks to the /v1 at argv[1] with the official package, and prints what came back."""

import json
import sys

import openai

client = openai.OpenAI(base_url=sys.argv[1], api_key=sys.argv[2])
seen = {"models": [model.id for model in client.models.list()]}
messages = [{"role": "user", "content": "one"}]

first = client.chat.completions.create(model="steward", messages=messages)
seen["first"] = [first.choices[0].message.content, first.usage.total_tokens]
messages += [
    first.choices[0].message,
    {"role": "user", "content": [{"type": "text", "text": "two"}]},
]

with client.chat.completions.stream(
    model="steward", messages=messages, stream_options={"include_usage": True}
) as stream:
    pieces = [
        event.delta for event in stream if event.type == "content.delta" and event.delta
    ]
    seen["second"] = [pieces, stream.get_final_completion().usage.total_tokens]

for name, call in {
    "failed": lambda: client.chat.completions.create(
        model="steward", messages=messages[:1]
    ),
    "failed in a stream": lambda: list(
        client.chat.completions.create(
            model="steward", messages=messages[:1], stream=True
        )
    ),
    "a retry": lambda: client.chat.completions.create(
        model="steward",
        messages=messages[:1],
        extra_headers={"x-stainless-retry-count": "1"},
    ),
    "no such model": lambda: client.models.retrieve("gpt-4"),
    "wrong token": lambda: client.with_options(api_key="wrong").models.list(),
}.items():
    try:
        call()
    except openai.APIError as error:
        seen[name] = [type(error).__name__, error.body["message"]]
print(json.dumps(seen))
