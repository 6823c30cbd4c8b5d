"""Are a GGUF file's tensors the source's, rounded? Those that are go into its float copy as the source has them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from paritop.backends.llama_cpp.float_copy import Write, float_tensors, write_decoded, writing_copy
from paritop.backends.llama_cpp.model_file import GgufFile
from paritop.backends.llama_cpp.recipes import Recipe, Recipes, block_of, role_of
from paritop.backends.llama_cpp.rounding import Flaw, GgufRows, RowComparison
from paritop.core.gguf_copies import CopyReport, OddTensor, WriteCopy
from paritop.core.mapped_arrays import ArrayInFile, ArrayReader

_TABLES = ("embd", "exps", "rel_b")
"""No input reads all of a tensor that has one of these in its name."""


def write_copy(path: Path, question: WriteCopy) -> CopyReport:
    file, report = GgufFile(path), CopyReport()
    with np.errstate(all="ignore"), writing_copy(file, Path(question.new_file)) as write:
        if question.gguf_source:
            _Restorer(file, _FromGguf(GgufFile(Path(question.gguf_source))), question, write, report).run()
        elif question.parameters:
            _Restorer(file, _FromParameters(file, question.parameters), question, write, report).run()
        else:
            for stored in float_tensors(file):
                write_decoded(write, stored)
    prefix = f"{file.architecture}."
    report.settings.update({key.removeprefix(prefix): file.get(key) for key in file.fields if key.startswith(prefix)})
    for stored in (each for each in float_tensors(file) if each.name.startswith("rope_f")):
        report.rope_factors[stored.name] = stored.rows(slice(None)).ravel().tolist()
    return report


class _FromGguf:
    """Finds tensors in a source that is a GGUF file too. A quantizer changes neither names nor orders."""

    def __init__(self, file: GgufFile) -> None:
        self._tensors = {each.name: each for each in float_tensors(file)}

    def find(self, stored: GgufRows) -> Recipe | None:
        return Recipe((role_of(stored.name),))

    likeliest = find

    def follow(self, recipe: Recipe, stored: GgufRows) -> RowComparison | None:
        own = self._tensors.get(stored.name)
        fits = own and (own.count, own.width) == (stored.count, stored.width)
        return RowComparison(stored, own.rows, own.count) if own and fits else None

    def turned(self, recipe: Recipe, stored: GgufRows, interleaved: bool) -> Recipe:
        return recipe


class _FromParameters:
    def __init__(self, file: GgufFile, parameters: Mapping[str, ArrayInFile]) -> None:
        self._recipes = Recipes(file, parameters)
        self._known = defaultdict[str, Counter[Recipe]](Counter)

    def follow(self, recipe: Recipe, stored: GgufRows) -> RowComparison | None:
        """Compare a tensor with what a recipe makes. The source's files stay mapped only while the result is held."""
        return self._recipes.follow(recipe, stored, ArrayReader())

    def find(self, stored: GgufRows) -> Recipe | None:
        known = self._known[role_of(stored.name)]
        for recipes in (list(known), self._recipes.all_for(stored)):
            if (best := self._nearest(recipes, stored)) and best[1].is_near:
                known[best[0]] += 1
                return best[0]
        return None

    def likeliest(self, stored: GgufRows) -> Recipe | None:
        """The recipe that should have made a tensor: that of most other blocks, or else the one its name implies."""
        usual = (each for each, _ in self._known[role_of(stored.name)].most_common())
        named = {each.parameters for each in self._recipes.named_for(stored)}
        others = (each for each in self._recipes.all_for(stored) if each.parameters in named and not each.values)
        found = next((each for each in usual if self.follow(each, stored)), None)
        return found or (best[0] if (best := self._nearest(others, stored)) else None)

    def _nearest(self, recipes: Iterable[Recipe], stored: GgufRows) -> tuple[Recipe, RowComparison] | None:
        best, read = None, ArrayReader()
        for recipe in recipes:
            if (found := self._recipes.follow(recipe, stored, read)) and (
                not best or found.distance < best[1].distance
            ):
                best = recipe, found
                if found.is_close:
                    break
        return best

    def turned(self, recipe: Recipe, stored: GgufRows, interleaved: bool) -> Recipe:
        usual = self._recipes.usual_turn(stored)
        return replace(recipe, turned=usual if interleaved else None) if usual else recipe


class _Restorer:
    def __init__(
        self, file: GgufFile, source: _FromGguf | _FromParameters, question: WriteCopy, write: Write, report: CopyReport
    ) -> None:
        self._source, self._question, self._write, self._report = source, question, write, report
        self._tensors = sorted(float_tensors(file), key=_order_of_reading)
        self._has_imatrix = any(key.startswith("quantize.imatrix") for key in file.fields)
        self._recipes: dict[str, Recipe] = {}
        self._plain: dict[str, float] = {}
        for stored in self._tensors:
            if (recipe := source.find(stored)) and (found := source.follow(recipe, stored)) and found.is_near:
                self._recipes[stored.name] = recipe
                self._plain |= {stored.name: found.plain_share} if stored.block > 1 else {}

    def run(self) -> None:
        is_plain = not self._has_imatrix and np.median([*self._plain.values()] or [0]) > 0.75
        flaws: dict[str, Flaw | None] = {}
        for stored in self._tensors:
            if recipe := self._recipes.get(stored.name):
                flaws[stored.name] = self._restore(stored, recipe, is_plain or self._plain.get(stored.name, 0) > 0.75)
        right = {name for name, flaw in flaws.items() if not flaw}
        roles = defaultdict[str, list[bool]](list)
        for stored in self._tensors:
            roles[role_of(stored.name)].append(stored.name in right)
        for stored in self._tensors:
            if stored.name not in right:
                self._leave(stored, flaws.get(stored.name), bool(np.mean(roles[role_of(stored.name)]) >= 0.5))
            else:
                self._note(stored, is_plain)

    def _restore(self, stored: GgufRows, recipe: Recipe, is_plain: bool) -> Flaw | None:
        found = self._source.follow(recipe, stored)
        assert found
        if flaw := found.first_flaw(is_plain, partial(self._write, stored)):
            return flaw
        write_decoded(self._write, stored, found.count)
        for interleaved, names in ((True, self._report.not_interleaved), (False, self._report.interleaved)):
            if (other := self._source.turned(recipe, stored, interleaved)) != recipe and "norm" not in stored.name:
                names.append(stored.name)
                if self._question.interleaved is interleaved and (mended := self._source.follow(other, stored)):
                    self._write(stored, 0, mended.wanted(slice(None)))
        return None

    def _note(self, stored: GgufRows, is_plain: bool) -> None:
        """Report what is odd about a tensor whose values are right."""
        own, report = self._recipes[stored.name], self._report
        if self._plain.get(stored.name, 1) < 0.25:
            (report.unlike_the_rest if is_plain else report.tuned).append(stored.name)
        usual = self._source.likeliest(stored)
        if usual and replace(usual, turned=None) != replace(own, turned=None):
            how = f"holds {_words(own, stored)}, where other blocks hold their {_words(usual, stored)}"
            evidence = "Its values were found among the source's"
            report.suspects.append(OddTensor(stored.name, usual.named(stored.name)[0], how, evidence))

    def _leave(self, stored: GgufRows, flaw: Flaw | None, others_are_right: bool) -> None:
        """Copy a tensor that is not the source's as the file has it, and report it as wrong, suspect or unknown.

        A difference all over and in every block may be the converter's own arithmetic.
        """
        report, is_rounded = self._report, stored.kind.name != "F32"
        write_decoded(self._write, stored, noise=stored.own_error if is_rounded and self._question.shaken else 0)
        recipe = self._recipes.get(stored.name) or self._source.likeliest(stored)
        if recipe and (found := self._source.follow(recipe, stored)):
            odd = OddTensor(
                stored.name, recipe.named(stored.name)[0], *_difference(found, flaw, _words(recipe, stored))
            )
            if others_are_right or found.is_close or self._question.gguf_source:
                report.wrong.append(odd)
                return
            report.suspects.append(odd)
        if is_rounded or any(each in stored.name for each in _TABLES):
            report.unknown.append(stored.name)


def _order_of_reading(stored: GgufRows) -> tuple[bool, bool, int]:
    return stored.name.startswith("output"), stored.name.startswith("dec."), int(block_of(stored.name) or -1)


def _words(recipe: Recipe, stored: GgufRows) -> str:
    how = [recipe.values] * bool(recipe.values) + ["transposed"] * recipe.transposed
    how += ["with its queries, keys and values regrouped"] * recipe.regrouped
    how += ["by every second row"] * recipe.alternate + ["from its later rows"] * bool(recipe.part)
    return ", ".join([recipe.named(stored.name)[0], *how])


def _difference(found: RowComparison, flaw: Flaw | None, parameter: str) -> tuple[str, str]:
    """How a tensor differs from the source's, as a phrase that follows its name, and the evidence."""
    stored, leaves = found.stored, f"where rounding to {found.stored.kind.name} leaves about {found.usual_error:.2g}"
    if factor := found.factor:
        return f"is the source's {parameter} times {factor:.3g}", "Without that factor it differs by rounding alone"
    if not flaw or not found.is_close:
        return (
            f"differs from the source's {parameter}",
            f"Its rows are off by {found.distance:.2g} of their size, {leaves}",
        )
    which, columns = np.array([flaw.row]), flaw.columns or slice(None)
    own, wanted = stored.rows(which)[0, columns], found.wanted(which)[0, columns]
    *expert, row = map(int, np.unravel_index(flaw.row, stored.shape[:-1] if stored.width > 1 else stored.count))
    where = f"{'row' if stored.width > 1 else 'element'} {row}" + "".join(f" of expert {each}" for each in expert)
    where += f", columns {columns.start} to {columns.stop - 1}" if flaw.columns else ""
    error = np.linalg.norm(own - wanted) / np.linalg.norm(wanted)
    evidence = f"It is off by {error:.2g} of its size there, {leaves}" if own.any() else "It holds zeros there"
    return f"differs from the source's {parameter}, first in {where}", evidence
