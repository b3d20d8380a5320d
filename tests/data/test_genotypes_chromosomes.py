import pytest

from distgen.data.genotypes import open_genotypes
from distgen.data.genotypes.chromosomes import is_sex_or_mitochondrial, respell
from distgen.errors import DistgenError
from tests.data.filesets import random_dosages, write_fileset


def numbers(last):
    return [str(number) for number in range(1, last + 1)]


def spelled(names, positions=None, **options):
    places = [(positions or {}).get(name, 1000) for name in names]
    return respell(names, places, **options)[0].tolist()


@pytest.mark.parametrize(
    ("written", "spelling"),
    [
        ("1 01 chr1 Chr01 CHR1 1.0", "1"),
        ("X x chrX 0X 23 chr23", "X"),
        ("Y chrY 24", "Y"),
        ("XY PAR1 PAR2 25", "XY"),
        ("MT M chrM chrMT 0M 26", "MT"),
        ("0 00 chr0", "0"),
        ("chrUn_gl000220", "chrUn_gl000220"),
        ("2L", "2L"),
    ],
)
def test_one_spelling(written, spelling):
    assert set(spelled(written.split())) == {spelling}


def test_plinks_human_codes_are_announced():
    chromosomes, (note,) = respell(numbers(26), [1000] * 26)
    assert chromosomes.tolist() == [*numbers(22), "X", "Y", "XY", "MT"]
    assert "23 as X, 24 as Y, 25 as XY, 26 as MT" in note and "--autosomes" in note
    assert respell([*numbers(22), "X"], [1000] * 23)[1] == ()


@pytest.mark.parametrize(
    ("names", "positions"),
    [
        (numbers(29), {}),
        ([*numbers(26), "X"], {}),
        ([*numbers(23), "X", "MT"], {"23": 50_000_000}),
        (numbers(26), {"26": 20_000_000}),
        (numbers(25), {"25": 18_000_000}),
    ],
)
def test_other_species_keep_their_autosomes(names, positions):
    assert spelled(names, positions) == names


def test_a_human_file_may_mix_numbers_and_letters():
    names = [*numbers(25), "X", "MT"]
    assert spelled(names, {"23": 150_000_000, "25": 155_000_000})[22:] == ["X", "Y", "XY", "X", "MT"]


def test_a_stated_number_of_autosomes_settles_it():
    assert spelled(numbers(24), autosomes=24) == numbers(24)
    assert spelled(["19", "20", "21", "23"], autosomes=19) == ["19", "X", "Y", "MT"]
    with pytest.raises(DistgenError, match=r"chromosome 29.*--autosomes"):
        spelled(numbers(29), autosomes=22)


def test_filesets_are_judged_together(tmp_path):
    for chromosome in (23, 29):
        write_fileset(tmp_path / f"cow{chromosome}", random_dosages(1, 4), chromosome=chromosome)
    cattle = open_genotypes(tmp_path / "cow*")
    assert cattle.variants["chromosome"].tolist() == ["23", "29"]
    assert "up to 29" in cattle.notes[0]


def test_which_chromosomes_are_not_autosomes():
    names = ["1", "23", "0", "scaffold9", "X", "Y", "XY", "MT", "Z", "W"]
    assert is_sex_or_mitochondrial(names).tolist() == [False] * 4 + [True] * 6
