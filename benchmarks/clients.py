"""A server's load: clients that each send a new request as soon as their last one ends."""

import itertools
import random
import statistics
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

SPREAD = 0.5  # lengths are drawn evenly from within this share of their mean
FULL = 0.97  # of a KV cache


class Load(NamedTuple):
    clients: int
    prompt_tokens: int
    output_tokens: int
    seconds: float  # that are measured, once each client has ended a request


class Service(NamedTuple):
    tokens_a_second: float  # of output
    time_to_first_token: float  # the median, in seconds
    time_per_token: float  # the median over requests, of their mean after the first token


@dataclass
class _Request:
    client: int
    sent: float
    first_token: float = 0
    tokens: int = 0


def serve(engine: Any, load: Load) -> Service:  # noqa: ANN401
    """Drives a vLLM LLMEngine. Every engine gets the same requests, in the same order."""
    choices, names = random.Random(0), map(str, itertools.count())
    running: dict[str, _Request] = {}

    def send(client: int, share_left: float = 1) -> None:
        name = next(names)
        running[name] = _Request(client, time.perf_counter())
        prompt, output = _lengths(load, choices)
        engine.add_request(name, *_request(engine, choices, prompt, output * share_left))

    for client in range(load.clients):
        send(client, share_left=(client + 1) / load.clients)  # or they would move in step
    warming_up, started, tokens = set(range(load.clients)), 0.0, 0
    first_tokens: list[float] = []
    later_tokens: list[float] = []
    for now, outputs in _steps(engine):
        for output in outputs:
            request, count = running[output.request_id], len(output.outputs[0].token_ids)
            if not request.tokens:
                request.first_token = now
                first_tokens += [now - request.sent] if started else []
            request.tokens += count
            tokens += count if started else 0
            if output.finished:
                each = (now - request.first_token) / (request.tokens - 1)
                later_tokens += [each] if started else []
                warming_up.discard(running.pop(output.request_id).client)
                send(request.client)
        if not (warming_up or started):
            started = now
        elif first_tokens and later_tokens and now - started >= load.seconds:
            break
    _end(engine, running)
    return Service(tokens / (now - started), *map(statistics.median, (first_tokens, later_tokens)))


def saturate(engine: Any, load: Load, cache_tokens: int) -> tuple[float, float]:  # noqa: ANN401
    """Returns the output tokens of a second and of a step, while `load.clients` requests queue.

    Long requests would take minutes to reach a steady state, so the KV cache starts full of
    requests in the middle of their lives.
    """
    choices, names = random.Random(0), map(str, itertools.count())
    running: set[str] = set()

    def send(prompt: float, output: float) -> None:
        running.add(name := next(names))
        engine.add_request(name, *_request(engine, choices, prompt, output))

    room = FULL * cache_tokens
    while room > (1 + SPREAD) * (load.prompt_tokens + load.output_tokens):
        prompt, output = _lengths(load, choices)
        if (done := choices.uniform(0, (1 + SPREAD) * load.output_tokens)) < output:
            send(prompt + done, output - done)  # longer requests are more often met
            room -= prompt + done
    warming_up, started, tokens, steps = set(running), 0.0, 0, 0
    for _ in range(load.clients):
        send(*_lengths(load, choices))
    for now, outputs in _steps(engine):
        for output in outputs:
            warming_up.discard(output.request_id)
            tokens += len(output.outputs[0].token_ids) if started else 0
            if output.finished:
                running.remove(output.request_id)
                send(*_lengths(load, choices))
        steps += bool(started)
        if not (warming_up or started):
            started = now
        elif started and now - started >= load.seconds:
            break
    _end(engine, running)
    return tokens / (now - started), tokens / steps


def _end(engine: Any, requests: Iterable[str]) -> None:  # noqa: ANN401
    engine.abort_request(list(requests))
    engine.step()  # which lets the workers know


def _steps(engine: Any) -> Iterator[tuple[float, Any]]:  # noqa: ANN401
    while True:
        outputs = engine.step()
        yield time.perf_counter(), outputs


def _lengths(load: Load, choices: random.Random) -> list[float]:
    means = load.prompt_tokens, load.output_tokens
    return [mean * choices.uniform(1 - SPREAD, 1 + SPREAD) for mean in means]


def _request(engine: Any, choices: random.Random, prompt: float, output: float) -> tuple[Any, Any]:  # noqa: ANN401
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    vocabulary = range(engine.model_config.get_vocab_size())
    sampling = SamplingParams(
        temperature=0,
        max_tokens=max(round(output), 2),
        ignore_eos=True,
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
    )
    return {"prompt_token_ids": choices.choices(vocabulary, k=round(prompt))}, sampling
