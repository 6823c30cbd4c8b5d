"""The texts and the chats on which two tokenizers are compared. Each text is short, so that it shows one thing."""

import re
from typing import Any

TEXTS = (
    "Hello world",
    "The quick brown fox jumps over the lazy dog.",
    "Paris, NASA and McDonald are unbelievably different, internationally speaking.",
    "iPhone XMLHttpRequest camelCaseName HTTPServer",
    *("7", "12345678", "In 2024 it cost 1000000", "3.14159 and 1,234.50", "a1b22c333d4444", "100 200 3000 10000 00000"),
    *("x  1   22    333", "v2.0.10-rc1 0x1F 1e-05", "½ x² ٣٤٥٦ ⅩⅦ １２３４"),
    *(" leading", "  two leading", "trailing ", "trailing   ", "a  b   c    d", " " * 17 + "deep", " ", "  "),
    *("one\ntwo\n\nthree\n", "end.\n\nNext", "a \n \n  b", "dos\r\nline\r\n\r\n", "\n", "\n\n\n"),
    *("a\tb\t\tc \t d", "\t"),
    *("def f(x):\n    if x:\n        return [1, 2]\n\n", "a;\n}\n/* b */\n// c\n", "x = (y+z)*2; i<=j && k!=l"),
    *("I'm sure it's what they've said, isn't it? We'll see, I'd say you're right", "I'M HERE, IT'S WE'LL DON'T"),
    *("it’s ’tis “quoted” ‘too’", "'s 't 'hello' o'clock l'eau", "rock'n'roll 'Tis 'Very 'Real"),
    *("Wait... what?! (yes) [no] {maybe}", "!!!!!! ?????? ------ ====== ``` ~~~", '"a","b":{"c":[]}', "a , b . c !"),
    *("snake_case __init__ self.name $var #tag @user", "(hello) -flag .com /usr/bin \\n", "https://a.org/b?c=1&d=%20"),
    *("$5 €10 £3 ¥7 50% <b> a|b ^", "well-known — or not – so… • ©"),
    *("Café naïve Ångström Straße ÉCOLE", "İstanbul ΟΔΟΣ Ελλάδα", "Привет, Мир! Ещё раз.", "Tiếng Việt rất đẹp"),
    *("你好，世界。我在2024年学习Python！", "こんにちは、カタカナと漢字。", "안녕하세요 세계"),
    *("مَرحبا بالعالم، שלום עולם", "नमस्ते दुनिया, हिन्दी", "สวัสดีครับ ភាសាខ្មែរ", "தமிழ் বাংলা"),
    *("Cafe\u0301 A\u030a n\u0303o", "q\u0323\u0307 x\u0301\u0302 \u0301", "\u1112\u1161\u11ab", "ﬁne Ｆｕｌｌ ™ ㌔"),
    *("🙂", "Go 🚀🚀 now ✅", "👩\u200d👩\u200d👧 👍🏽 🇯🇵 ❤\ufe0f", "𝒳 𠜎"),
    *("no\u00a0break\u2003em\u3000wide", "zero\u200bwidth\u00adsoft\ufeff", "bell\x07 esc\x1b[0m \x7f"),
    "▁ Ġ ## \ufffd",
)  # fmt: skip
PAIR = ("the", "a a")
AROUND_A_TOKEN = ("{}", "a{}b", "a {} b", "{0}\n{0}")
_PROSE = re.compile(r"[A-Za-z]+([.,]? [A-Za-z]+)*\.?")

_SYSTEM = {"role": "system", "content": "Be brief."}
_USER = {"role": "user", "content": "Hi"}
_TURNS = [
    {"role": "user", "content": " What is 2+2?\n"},
    {"role": "assistant", "content": "<think>\nSum.\n</think>\n\nIt is 4. "},
    {"role": "user", "content": "Thanks <b>é</b>"},
    {"role": "assistant", "content": "Welcome"},
]
_ARGUMENTS = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Where"}},
    "required": ["city"],
}
_TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's", "parameters": _ARGUMENTS}}]
_CALL = {"id": "call00001", "type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
_WITH_TOOL = [
    _USER,
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "name": "weather", "tool_call_id": "call00001", "content": "Rain"},
]
_CHATS: dict[str, tuple[list[Any], dict[str, Any]]] = {
    "one message": ([_USER], {}),
    "a system message": ([_SYSTEM, _USER], {}),
    "three turns": (_TURNS[:3], {}),
    "a system message and four turns": ([_SYSTEM, *_TURNS], {}),
    "a message in parts": ([{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], {}),
    "a tool": ([_SYSTEM, _USER], {"tools": _TOOLS}),
    "a call of a tool": (_WITH_TOOL, {"tools": _TOOLS}),
    "thinking turned on": ([_USER], {"enable_thinking": True, "thinking": True}),
    "thinking turned off": ([_USER], {"enable_thinking": False, "thinking": False}),
}
CHATS = {
    f"{name}{' and a generation prompt' * prompts}": (messages, settings | {"add_generation_prompt": prompts})
    for name, (messages, settings) in _CHATS.items()
    for prompts in (True, False)
}


def is_prose(text: str) -> bool:
    """Whether a text is just words between single spaces, which every format must tokenize correctly."""
    return bool(_PROSE.fullmatch(text))
