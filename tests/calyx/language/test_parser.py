import pytest

from support.calyx import MACHINE, TRIPLE, compiler
from support.fuzzing import rounds
from wavescope.calyx.errors import SourceError
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Sources, load, read_sources
from wavescope.calyx.language.parser import parse
from wavescope.calyx.language.printer import format_for_compiler, format_program
from wavescope.errors import LimitError, WavescopeError

EVERYTHING = """
import "primitives/core.futil";
extern "own.sv" {
  static<2> primitive slow<"share"=1>[W](@go go: 1, @data in: W,) -> (@stable out: W);
  comb primitive quick() -> (out: 1);
}
comb primitive same[W](in: W) -> (out: W) { assign out = in; };
comb component through(in: 4) -> (out: 4) { cells {} wires { out = in; } }
/* two
   lines */
static<3> component timed<"pos"={1, 2},>(x: 4) -> () {
  cells { @pos{3} ref r' = std_reg(4); k = std_float_const(0, 32, -0.125); }
  wires {
    static<3> group g<"pos"={4}> {
      r'.in = %[0:2] & !(x == 4'xA | x < 4'b11) && !r'.done ? x; // why
      r'.write_en = %2 || x >= 4'o7 ? 1'd1;
    }
  }
  control { g; }
}
component main() -> () {
  cells { @external(1) @bound(4) t = timed(); }
  wires { comb group c { } group outer { inner[go] = 1'd1; outer[done] = inner[done]; } }
  control {
    @new_fsm seq {
      static<3> invoke t[r' = q](x = 4'd1)();
      invoke t(x = q.out)(y = q.in) with c;
      if a.out with c { g; } else if b { } else { g; g; }
      static if a.out { static<2> par { g; } }
      @bound(3) while a.out { static repeat 2 { g; } }
      repeat 0 { @sync(1); }
    }
  }
}
metadata #{ 0: for (let i = 0..2) { }#
sourceinfo #{ FILES 0: a.py POSITIONS 1: 0 5 }#
"""


def test_every_construct_survives_printing():
    program = parse(EVERYTHING)
    assert parse(format_program(program)) == program
    assert [c.name for c in program.components] == ["through", "timed", "main"]
    assert [(p.name, p.latency, p.comb) for p in program.primitives] == [
        ("same", None, True),
        ("slow", 2, False),
        ("quick", None, True),
    ]
    assert len(program.trailers) == 2


def test_and_binds_tighter_than_or_and_literals_have_their_radix():
    first, second = parse(EVERYTHING).components[1].groups[0].assignments
    assert first.guard.operator == "&"
    assert first.guard.operands[1].operands[0].operands[0].operands[1] == s.Constant(4, 10)
    assert second.guard == s.Operation(
        "|", (s.Interval(2, 3), s.Operation(">=", (s.Port("", "x"), s.Constant(4, 7))))
    )


def test_comments_stay_with_their_lines():
    lines = [line.strip() for line in format_program(parse(EVERYTHING)).splitlines()]
    assert lines[lines.index("// why") + 1].startswith("r'.in =")
    assert lines[lines.index("lines */") + 1].startswith("static<3> component timed")


def test_the_compilers_copy_has_no_positions_and_knows_its_source_lines():
    text, origins = format_for_compiler(parse(EVERYTHING))
    assert "pos" not in text
    assert "sourceinfo" not in text
    assert origins[[line.strip() for line in text.splitlines()].index("repeat 0 {")] == 31


@pytest.mark.parametrize("word", ["fsm", "comb", "group", "invoke", "default", "static-x", "ref_"])
def test_a_word_of_the_language_can_still_be_a_name(word):
    wires = f"{word}.in = {word}.out; group {word} {{ {word}[done] = {word}.done; }}"
    text = f"component main() -> () {{ cells {{ {word} = r(); }} wires {{ {wires} }} control {{ {word}; }} }}"
    (main,) = parse(text).components
    assert main.cells[0].name == main.groups[0].name == main.control.group == word
    assert main.continuous[0].target == s.Port(word, "in")


def test_the_compilers_whole_library_parses():
    files = list(compiler().library.glob("primitives/**/*.futil"))
    assert len(files) > 5
    for file in files:
        program = parse(file.read_text())
        assert parse(format_program(program)) == program


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b = std_reg(8);", "b = std_reg(8)", r"p, line 3: found 'i', expected ';'"),
        ("8'd3", "3", r"p, line 4: found '3', expected .*a number with its width"),
        ("save; } }\n}", "save; }", "found the end of the file"),
        ("load;", "load; §", "p, line 5: found '§'"),
    ],
)
def test_a_slip_is_reported_at_its_line(old, new, message):
    with pytest.raises(SourceError, match=message):
        parse(TRIPLE.replace(old, new), "p")


def test_nesting_past_the_limit_is_refused():
    with pytest.raises(LimitError, match="nests deeper than"):
        parse(TRIPLE.replace("load; while", "seq {" * 5000 + "load;" + "}" * 5000 + "while"))


def test_windows_line_ends_and_a_byte_order_mark_change_nothing(tmp_path):
    (tmp_path / "p.futil").write_bytes(b"\xef\xbb\xbf" + TRIPLE.replace("\n", "\r\n").encode())
    assert read_sources(tmp_path / "p.futil").texts == {"p.futil": TRIPLE}


def test_a_missing_import_is_named_at_its_line():
    with pytest.raises(SourceError, match=r'p, line 2: there is no file "gone\.futil"'):
        load(Sources("p", {"p": '\nimport "gone.futil";'}), compiler().library)


def mutated(text, rng):
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(text)), rng.randrange(len(text))
        pieces = ["", text[other : other + rng.randint(1, 20)], rng.choice("{}()[]<>@;'\"%!/*#\0é9-")]
        text = text[:at] + rng.choice(pieces) + text[at + rng.randint(0, 6) :]
    return text


def test_damaged_text_is_refused_clearly_or_prints_back_as_it_was_read():
    accepted = 0
    for rng in rounds(300):
        try:
            program = parse(mutated(rng.choice([EVERYTHING, MACHINE]), rng))
        except WavescopeError:
            continue
        accepted += 1
        assert parse(format_program(program)) == program
    assert accepted > 5
