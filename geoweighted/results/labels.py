"""Display labels for variables, formula terms and result columns."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

# The keys are Any because Mapping is invariant in them: a dict[str, str] must be accepted.
from ..messages import Message, Option

type LabelMapping = Mapping[Any, str] | None

# A level of a categorical predictor at the start of a term: C(wall)[T.stone] or wall[T.stone].
_LEVEL_PATTERN = re.compile(
    r"(?:C\((?P<wrapped>`[^`]*`|[^,()]+)(?:,[^\[]*)?\)|(?P<bare>[^:\[]+))"
    r"\[(?:T\.)?(?P<level>.*?)\](?=:|$)"
)
# A function of one variable: np.log(price).
_CALL_PATTERN = re.compile(r"(?:np\.)?(\w+)\((`[^`]*`|[^,()]+)\)")
_SEPARATOR_LABELS = {"__": " and ", ":": " × "}
_MAX_PREFIX_WORDS = 2  # as in pc1_load_<variable>


@dataclass(frozen=True)
class Labels:
    """Translates names to display labels, by a user's ``mapping`` and the syntax of formulas."""

    mapping: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_mapping(cls, labels: LabelMapping) -> Self:
        """Validate the ``labels`` argument of a public method."""
        if not isinstance(labels, Mapping | None):
            raise ValueError(
                Message(
                    t"{Option('labels', labels)} must be a mapping, such as "
                    t"{{'nox': 'Air pollution'}}."
                )
            )
        return cls({str(name): str(label) for name, label in (labels or {}).items()})

    def __call__(self, name: Hashable) -> str:
        """Label a variable, a pair of them, or a term: ``C(wall)[T.stone]`` is ``wall: stone``."""
        if isinstance(name, tuple):
            return " and ".join(map(self, name))
        text = str(name)
        if text in self.mapping:
            return self.mapping[text]
        return self._format_level(text) or self._format_call(text) or self._format_compound(text)

    def format_column(self, name: Hashable) -> str:
        """Label a name that may follow a prefix: ``coef_nox`` is ``coef: Air pollution``."""
        text = str(name)
        # In coef_wall[T.stone], the prefix must not be read as a part of the variable's name.
        if text in self.mapping or ("[" not in text and self(text) != text):
            return self(text)
        for separator in list(re.finditer("_", text))[:_MAX_PREFIX_WORDS]:
            suffix = text[separator.end() :]
            if self(suffix) != suffix:
                return f"{text[: separator.start()]}: {self(suffix)}"
        return self(text)

    def _format_level(self, term: str) -> str | None:
        """Label a term that starts with a categorical level, or return None for any other."""
        match = _LEVEL_PATTERN.match(term)
        # Brackets alone prove nothing: depth[m] is a variable with its unit.
        if not match or not (match["wrapped"] or "[T." in term or match["bare"] in self.mapping):
            return None
        variable = (match["wrapped"] or match["bare"]).strip("`")
        label = f"{self(variable)}: {match['level']}"
        other_factors = term[match.end() + 1 :]
        return f"{label} × {self(other_factors)}" if other_factors else label

    def _format_call(self, term: str) -> str | None:
        """Label a function of one variable, or return None for any other term."""
        match = _CALL_PATTERN.fullmatch(term)
        return f"{match[1]}({self(match[2].strip('`'))})" if match else None

    def _format_compound(self, text: str) -> str:
        """Label a pair or an interaction if a part has a label, and else return ``text``."""
        for separator, separator_label in _SEPARATOR_LABELS.items():
            parts = text.split(separator, 1)
            if len(parts) > 1 and list(map(self, parts)) != parts:
                return separator_label.join(map(self, parts))
        return text


NO_LABELS = Labels()
