"""The ways a run can fail, told apart and put into readable words."""

import re
import signal

MESSAGE_CHARACTERS = 600


class RunFailed(Exception):
    """onnxruntime could not load or run a model."""


class Unsupported(RunFailed):
    """The model may be valid, but onnxruntime lacks an operator, an opset or an IR version."""


class TooLarge(RunFailed):
    """The run needed more memory or time than there is."""


class Rejected(Exception):
    """A model gives other answers than the reference, or none. The message says on what input."""


_FOREIGN_TYPE = re.compile(r"No corresponding Numpy type|can't be converted to MLDataType")

_KINDS: dict[type[RunFailed], re.Pattern[str]] = {
    TooLarge: re.compile(
        r"^MemoryError|bad_alloc|Failed to allocate|Cannot allocate memory|No space left"
    ),
    Unsupported: re.compile(
        r"^NotImplementedError|NOT_IMPLEMENTED|is not a registered function/op|No Op registered for"
        r"|Unsupported model IR version|official released onnx opset|official support for domain"
        r"|only \*guarantees\* support"
    ),
}

_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Load model from .*? failed: ?"
    r"|Exception during \w+: "
    # A place in onnxruntime's source, and the C++ signature that follows it.
    r"|\S+\.(?:cc|cpp|h):\d+ (?:[^()\n]{0,200}::[^\n]*?\)(?: const)?(?: \[with [^\n]*?\])? |\w+ )?"
)

_NODE_FAILED = re.compile(r"Non-zero status code returned while running (.*?) Status Message:")


def reported(error: str, message: str) -> RunFailed:
    """The failure for an exception of the class named `error`, raised in the child."""
    if _FOREIGN_TYPE.search(message):
        return Unsupported(
            "An input or output has a type that onnxruntime can't exchange with numpy, such as "
            "int4, or bfloat16 beside strings or sequences. To have the model run, cast it to "
            "float inside the model."
        )
    whole = f"{error}: {message}"
    kind = next((kind for kind, sign in _KINDS.items() if sign.search(whole)), RunFailed)
    return kind(_readable(message) or error)


def died(status: int, log: str) -> RunFailed:
    """The failure for a child that ended by itself, with what it last printed."""
    if status == -signal.SIGKILL:
        return TooLarge("onnxruntime was killed, most likely for lack of memory.")
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    last_line = log.strip().rpartition("\n")[2]
    return reported("Crash", f"onnxruntime crashed ({cause}). {last_line}")


def _readable(message: str) -> str:
    text = " ".join(_NOISE.sub("", message[: 10 * MESSAGE_CHARACTERS]).split())
    text = _NODE_FAILED.sub(r"\1 failed:", text).replace(". Name:''", "").replace(". Name:", " ")
    return text if len(text) <= MESSAGE_CHARACTERS else f"{text[:MESSAGE_CHARACTERS]}..."
