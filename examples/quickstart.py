from tallybox_client import Client

chat = Client().conversation("quickstart")  # reads TALLYBOX_URL and TALLYBOX_API_KEY


@chat.query  # your own query: its rows, or its failure, become the turn's result
def glucose_readings() -> list[dict[str, float]]:
    return [{"mmol_l": 5.25}, {"mmol_l": 6.5}, {"mmol_l": 7.0}]


chat.start_turn("What was my mean glucose?")
glucose_readings()
tools = chat.tools("openai")  # offer these to your model, then pass on each call that it makes:
reply = chat.call_tool("python_exec", {"code": "sum(row['mmol_l'] for row in data) / len(data)"})
print(reply.text)
