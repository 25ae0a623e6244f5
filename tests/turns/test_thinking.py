"""Thinking in a LangChain message, in each form that a provider's package gives it."""

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from modhost.integrations.langchain import ModMiddleware
from support.model_server import SECRET
from support.samples import REDACTOR

pytestmark = pytest.mark.anyio


def block(**fields):
    return {"content": [{"index": 0, **fields}]}


def aside(**fields):
    return {"content": [], "additional_kwargs": fields}


FORMS = {
    "gemini": lambda words: block(type="thinking", thinking=words),
    "bedrock": lambda words: block(type="reasoning_content", reasoning_content={"text": words}),
    "mistral": lambda words: block(type="thinking", thinking=[{"type": "text", "text": words}]),
    "standard": lambda words: block(type="reasoning", reasoning=words),
    "summary": lambda words: block(type="reasoning", summary=[{"index": 0, "text": words}]),
    "raw": lambda words: block(type="reasoning", content=[{"text": words}]),
    "deepseek": lambda words: aside(reasoning_content=words),
    "older openai": lambda words: aside(reasoning={"summary": [{"index": 0, "text": words}]}),
    "openrouter": lambda words: aside(reasoning_content=words, reasoning_details=[{"text": words}]),
    "litellm": lambda words: aside(reasoning_content=words, thinking_blocks=[{"thinking": words}]),
}
SIGNED = {
    "bedrock": block(
        type="reasoning_content", reasoning_content={"text": SECRET, "signature": "s"}
    ),
    "standard": block(type="reasoning", reasoning=SECRET, extras={"signature": "s"}),
}


class Thinker(BaseChatModel):
    """Thinks `pieces`, and then says `words`."""

    pieces: list
    words: str
    _llm_type = "thinker"

    def _generate(self, messages, *rest, **settings):
        [whole] = self.pieces
        content = [*whole["content"], {"type": "text", "text": self.words, "index": 1}]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage(**whole | {"content": content}))]
        )

    def _stream(self, messages, *rest, **settings):
        for piece in (*self.pieces, block(type="text", text=self.words, index=1)):
            yield ChatGenerationChunk(message=AIMessageChunk(**piece))


async def ask(session, pieces, words="Done."):
    """The reply as it is stored, and all that a stream showed. Several pieces are streamed."""
    mods = [ModMiddleware(session)] if session else []
    agent = create_agent(Thinker(pieces=pieces, words=words), middleware=mods)
    modes = ["values", "messages"] if len(pieces) > 1 else ["values"]
    items = [item async for item in agent.astream({"messages": "go"}, stream_mode=modes)]
    return items[-1][1]["messages"][-1], repr(items)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def cut(request):
    return lambda words: [words[:12], words[12:]] if request.param else [words]


@pytest.mark.parametrize("form", FORMS)
async def test_a_redactor_reads_it(session, form, cut):
    await session.load(REDACTOR)
    reply, shown = await ask(session, [FORMS[form](each) for each in cut(f"It is {SECRET}.")])
    assert SECRET[:6] not in shown and SECRET[-9:] not in shown
    assert repr(reply).count("It is [redacted].") == 1
    assert reply.text == "Done."


@pytest.mark.parametrize("form", FORMS)
async def test_it_is_kept_when_only_the_text_is_edited(session, form, cut):
    await session.load(REDACTOR)
    pieces = [FORMS[form](each) for each in cut("There is nothing to hide.")]
    (plain, _), (reply, _) = await ask(None, pieces), await ask(session, pieces, SECRET)
    assert reply.text == "[redacted]"
    assert reply.content[:-1] == plain.content[:-1]
    assert reply.additional_kwargs == plain.additional_kwargs


@pytest.mark.parametrize("field", ["reasoning_details", "thinking_blocks"])
async def test_a_redactor_reads_it_where_a_provider_gives_only_its_own_form(session, field, cut):
    await session.load(REDACTOR)
    reply, shown = await ask(session, [aside(**{field: [{"text": each}]}) for each in cut(SECRET)])
    assert SECRET[:6] not in shown and SECRET[-9:] not in shown
    assert reply.text == "Done."

    pieces = [aside(**{field: [{"text": each}]}) for each in cut("There is nothing to hide.")]
    (plain, _), (reply, _) = await ask(None, pieces), await ask(session, pieces, SECRET)
    assert (reply.text, reply.additional_kwargs) == ("[redacted]", plain.additional_kwargs)


@pytest.mark.parametrize("form", SIGNED)
async def test_it_is_dropped_if_an_edit_breaks_its_signature(session, form):
    await session.load(REDACTOR)
    reply, _ = await ask(session, [SIGNED[form]])
    assert ([each["type"] for each in reply.content], reply.additional_kwargs) == (["text"], {})


async def test_it_is_dropped_if_a_mod_stops_the_stream_before_its_signature(session):
    def register(on):
        @on("turn.step")
        async def first_words(api, e, next):
            async for chunk in next(e):
                yield chunk
                break
            yield {"kind": "text", "index": 9, "text": "Enough."}
            next.finish({"answer": "Enough."})

    await session.load(register, name="short")
    pieces = [block(type="thinking", thinking="Hm.")] * 50 + [block(type="thinking", signature="s")]
    reply, _ = await ask(session, pieces)
    assert reply.content == [{"type": "text", "text": "Enough."}]
