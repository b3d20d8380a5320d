"""Reading the calls in lines of a VCF and of a .ped. The text must end with a newline."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.calling import HALF_MISSING, HAPLOID, NO_CALL, Calls, Dosages
from distgen.ops.packed import MISSING, NO_ALT, ONE_ALT, TWO_ALT

Text = NDArray[np.uint8]
Integers = NDArray[np.int64]

_TAB, _SPACE, _PLUS, _COMMA, _MINUS, _DOT, _SLASH, _ZERO, _ONE, _NINE, _COLON, _N, _E, _BAR = (
    b"\t +,-./019:Ne|"
)
_NEWLINE = 10
# How many variants of a .ped are tried at once.
_RUN = 64
#: Why a line of a VCF could not be read.
FINE, COLUMNS, NOT_A_CALL, NO_SUCH_ALLELE, POLYPLOID, NOT_A_DOSAGE = range(6)


@njit(nogil=True, cache=True)
def find_newlines(text: Text, out: Integers) -> int:
    """Returns how many places it put into `out`."""
    count = 0
    for start in range(0, len(text), 1024):
        part, found = text[start : start + 1024], np.uint8(0)
        for j in range(len(part)):
            found = np.uint8(found | np.uint8(part[j] == _NEWLINE))
        for j in range(len(part) if found else 0):
            if part[j] == _NEWLINE:
                out[count], count = start + j, count + 1
    return count


@njit(nogil=True, cache=True)
def split_fields(text: Text, starts: Integers, ends: Integers, edges: Integers) -> int:
    """Put the start and the end of each line's first fields into its row of `edges`, then those of the rest.

    Returns the first line that has too few fields, or -1.
    """
    for i in range(len(starts)):
        at, end = starts[i], ends[i]
        while end > at and text[end - 1] <= _SPACE:
            end -= 1
        for field in range(0, edges.shape[1] - 2, 2):
            edges[i, field] = at
            while at < end and text[at] != _TAB:
                at += 1
            if at == end:
                return i
            edges[i, field + 1] = at
            at += 1
        edges[i, -2], edges[i, -1] = at, end
    return -1


@njit(nogil=True, cache=True)
def read_calls(text: Text, lines: Integers, out: Calls) -> tuple[int, int, int]:
    """Read GT. A row of `lines` is the start and end of the samples, the count of alleles, and whether it has GT.

    Returns the first fault, with its row and its sample.
    """
    n = out.shape[1]
    for i in range(len(lines)):
        if not lines[i, 3]:
            continue
        line, size, n_alleles, row = text[lines[i, 0] :], lines[i, 1] - lines[i, 0], lines[i, 2], out[i]
        first = 0
        if size == 4 * n - 1 and n_alleles > 1:
            # Most lines hold only cells such as 0/1 and ./., which this loop takes many at a time.
            odd = np.uint8(0)
            for j in range(n - 1):
                one, divider, other, tab = line[4 * j], line[4 * j + 1], line[4 * j + 2], line[4 * j + 3]
                called = (np.uint8(one | 1) == _ONE) & (np.uint8(other | 1) == _ONE)
                known = called | ((one == _DOT) & (other == _DOT))
                plain = known & ((divider == _SLASH) | (divider == _BAR)) & (tab == _TAB)
                odd = np.uint8(odd | np.uint8(not plain))
                row[j] = np.int8(np.int8(one + other) & 3) if called else np.int8(NO_CALL)
            first = 0 if odd else n - 1
        at = 4 * first
        for j in range(first, n):
            if at >= size:
                return COLUMNS, i, j
            at += (line[at] == _SLASH) | (line[at] == _BAR)  # VCF 4.4 may give the first allele's phase.
            ploidy = missing = count = 0
            while True:
                if line[at] == _DOT:
                    missing, at = missing + 1, at + 1
                elif _ZERO <= line[at] <= _NINE:
                    allele = 0
                    while _ZERO <= line[at] <= _NINE:
                        allele, at = 10 * allele + line[at] - _ZERO, at + 1
                        if allele >= n_alleles:
                            return NO_SUCH_ALLELE, i, j
                    count += allele == 1
                else:
                    return NOT_A_CALL, i, j
                ploidy += 1
                if line[at] != _SLASH and line[at] != _BAR:
                    break
                at += 1
            if ploidy > 2:
                return POLYPLOID, i, j
            if at < size and line[at] != _TAB and line[at] != _COLON:
                return NOT_A_CALL, i, j
            call = count if ploidy == 2 else HAPLOID + 2 * count
            row[j] = call if not missing else NO_CALL if missing == ploidy else HALF_MISSING
            while at < size and line[at] != _TAB:
                at += 1
            at += 1
        if at <= size:
            return COLUMNS, i, n
    return FINE, 0, 0


@njit(nogil=True, cache=True)
def read_dosages(
    text: Text, lines: Integers, copies: NDArray[np.float32], calls: Calls, out: Dosages
) -> tuple[int, int, int]:
    """Read DS or GP. Rows of `lines` go on with that field's place, or -1, and whether it is GP.

    `copies` holds the count of ALT in each genotype of GP. A haploid's GP marks its call as haploid.
    """
    for i in range(len(lines)):
        line, size, n_alleles = text[lines[i, 0] :], lines[i, 1] - lines[i, 0], lines[i, 2]
        if lines[i, 4] < 0:
            continue
        at = 0
        for j in range(out.shape[1]):
            if at >= size:
                return COLUMNS, i, j
            colons = 0
            while colons < lines[i, 4] and at < size and line[at] != _TAB:
                colons, at = colons + (line[at] == _COLON), at + 1
            if colons == lines[i, 4] and (line[at] != _DOT or _ZERO <= line[at + 1] <= _NINE):
                count, total, dosage, second = 0, 0.0, 0.0, 0.0
                while True:
                    value, at = _number(line, at)
                    if not value <= 2.01 or count == len(copies):
                        return NOT_A_DOSAGE, i, j
                    second = value if count == 1 else second
                    count, total, dosage = count + 1, total + value, dosage + value * copies[count]
                    if not lines[i, 5] or line[at] != _COMMA:
                        break
                    at += 1
                if not lines[i, 5]:
                    if line[at] == _COMMA and n_alleles < 3:  # A decimal comma.
                        return NOT_A_DOSAGE, i, j
                    out[i, j] = total
                elif total:
                    if abs(total - 1) > 0.05 or count not in (n_alleles, n_alleles * (n_alleles + 1) // 2):
                        return NOT_A_DOSAGE, i, j
                    out[i, j] = second if count == n_alleles else dosage
                    if count == n_alleles and not lines[i, 3]:
                        calls[i, j] = HAPLOID
            while at < size and line[at] != _TAB:
                at += 1
            at += 1
        if at <= size:
            return COLUMNS, i, out.shape[1]
    return FINE, 0, 0


@njit(nogil=True, cache=True)
def _number(line: Text, at: int) -> tuple[float, int]:
    """A decimal number without a sign, or NaN, and where it ends."""
    start, digits, scale, step = at, 0.0, 1.0, 1.0
    while _ZERO <= line[at] <= _NINE or (line[at] == _DOT and step == 1):
        if line[at] == _DOT:
            step = 0.1
        else:
            digits, scale = 10 * digits + (line[at] - _ZERO), scale * step
        at += 1
    if at > start and line[at] | 32 == _E:
        sign, power = -1.0 if line[at + 1] == _MINUS else 1.0, 0.0
        at += 1 + ((line[at + 1] == _MINUS) | (line[at + 1] == _PLUS))
        while _ZERO <= line[at] <= _NINE:
            power, at = 10 * power + (line[at] - _ZERO), at + 1
        scale *= 10.0 ** (sign * power)
    ended = line[at] <= _SPACE or line[at] == _COLON or line[at] == _COMMA
    return digits * scale if at > start and ended else np.nan, at


@njit(nogil=True, cache=True)
def read_alleles(
    line: Text, keys: Integers, out: NDArray[np.uint8], shift: int, long: Integers
) -> tuple[int, int, int]:
    """Read the alleles of one person in a .ped, and put their codes into the two bits of `out` at `shift`.

    `keys` has a column for each variant: its first, its second and any third allele so far, or 0. The second is
    counted. An allele's key is its byte, or a hash of several. Those that are new go into rows of `long`, with
    their start and end. Returns the count of alleles, of those rows, and of half-missing calls.
    """
    at = found = n_long = half = count = missing = 0
    last, codes = len(line) - 1, np.empty(_RUN, np.uint8)
    while True:
        while at < last and line[at] <= _SPACE:
            at += 1
        if at == last:
            return found, n_long, half
        start, key, variant = at, np.int64(line[at]), found >> 1
        if not found % (2 * _RUN) and variant + _RUN <= len(out) and at + 4 * _RUN <= last:
            # Most runs hold only single letters that were seen before, which this loop takes many at a time.
            run, firsts, seconds, odd = line[at:], keys[0, variant:], keys[1, variant:], np.uint8(0)
            for j in range(len(codes)):
                one, other, first, second = run[4 * j], run[4 * j + 2], firsts[j], seconds[j]
                known = ((one == first) | (one == second)) & ((other == first) | (other == second))
                lost = (one == _ZERO) & (other == _ZERO)
                spaced = (max(run[4 * j + 1], run[4 * j + 3]) <= _SPACE) & (min(one, other) > _SPACE)
                odd = np.uint8(odd | np.uint8(not (spaced & (known | lost))))
                codes[j] = (
                    MISSING if lost else ONE_ALT if one != other else TWO_ALT if one == second else NO_ALT
                )
            if not odd:
                target = out[variant:]
                for j in range(len(codes)):
                    target[j] |= codes[j] << shift
                at, found = at + 4 * _RUN, found + 2 * _RUN
                continue
        at += 1
        while line[at] > _SPACE:
            key, at = key * 0x100000001B3 + line[at], at + 1
        found += 1
        if variant >= len(out):
            continue
        if (key == _ZERO) | (key == _DOT) | (key == _N):
            missing += 1
        elif (key != keys[0, variant]) & (key != keys[1, variant]):
            slot = np.int64(keys[0, variant] != 0) + np.int64(keys[1, variant] != 0)
            keys[slot, variant] = key
            if at - start > 1:
                long[n_long, 0], long[n_long, 1], long[n_long, 2] = key, start, at
                n_long += 1
        count += key == keys[1, variant]
        if not found & 1:
            code = (NO_ALT | ONE_ALT << 2 | TWO_ALT << 4) >> 2 * count & 3
            out[variant] |= (MISSING if missing else code) << shift
            half, count, missing = half + (missing == 1), 0, 0
