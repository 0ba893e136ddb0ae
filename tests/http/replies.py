"""Joins a stream's events as clients do."""

from typing import Any


def join(whole: Any, piece: Any) -> Any:
    """Concatenates strings and lists, key by key. Other values replace null."""
    if isinstance(whole, dict) and isinstance(piece, dict):
        return whole | {key: join(whole.get(key), value) for key, value in piece.items()}
    if isinstance(whole, str | list) and piece is not None:
        return whole + piece
    return whole if piece is None else piece


def joined_choices(events: list[Any]) -> list[Any]:
    assert len({event["id"] for event in events}) == 1
    choices: dict[int, Any] = {}
    for event in events:
        (piece,) = event["choices"]
        so_far = choices.get(piece["index"], {})
        assert so_far.get("finish_reason") is None
        choices[piece["index"]] = join(so_far, piece)
    return [choices[index] for index in sorted(choices)]


def joined_calls(deltas: list[Any]) -> list[Any]:
    """An id, type or name that is sent twice comes out doubled."""
    calls: dict[int, Any] = {}
    for delta in deltas:
        index = delta.pop("index")
        calls[index] = join(calls.get(index, {}), delta)
    return [calls[index] for index in range(len(calls))]


def chat_both_ways(server: Any, **body: Any) -> Any:
    """Returns the whole reply's choice, which the streamed one must equal. Calls lose their random ids."""
    (whole,) = server.chat(**body)["choices"]
    (streamed,) = joined_choices(list(server.stream("/v1/chat/completions", **body)))
    message, delta = whole["message"], streamed.pop("delta")
    if "tool_calls" in delta:
        delta["tool_calls"] = joined_calls(delta["tool_calls"])
    ids = [call.pop("id") for call in message.get("tool_calls", []) + delta.get("tool_calls", [])]
    assert len(set(ids)) == len(ids)
    assert all(one.startswith("chatcmpl-tool-") and one.count("chatcmpl") == 1 for one in ids)
    assert {k: v for k, v in delta.items() if v} == {k: v for k, v in message.items() if v}
    assert streamed | {"message": message} == whole
    return whole
