"""Slow, plain float64 versions of what the kernels do, and builders of small inputs."""

import socket
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from scipy.optimize import linear_sum_assignment
from typer.testing import CliRunner

import popscale
from popscale import variables
from popscale.cli import application

REPOSITORY = Path(__file__).parents[1]
COMMAND = (sys.executable, "-m", "popscale")


def fit_ml(ds, **options):
    return popscale.fit(ds, estimate="ml", **options)


def allele_counts(calls):
    return (calls == 0).sum(axis=2), (calls > 0).sum(axis=2)


def log_likelihood(calls, q, f):
    """Equations 3 and 4, for `[loci, samples, ploidy]` calls."""
    ref, alt = allele_counts(calls)
    h = np.nan_to_num(f, nan=0.5) @ np.nan_to_num(q, nan=1 / q.shape[1]).T
    return (alt * np.log(h) + ref * np.log1p(-h)).sum()


def derivatives(ref, alt, own, other):
    """For counts as `[own, other]`: each own row's gradient, minus its Hessian, and its log-likelihood."""
    h = own @ other.T
    curvature = alt / h**2 + ref / (1 - h) ** 2
    return (
        (alt / h - ref / (1 - h)) @ other,
        np.einsum("ij,ja,jb->iab", curvature, other, other),
        (alt * np.log(h) + ref * np.log1p(-h)).sum(axis=1),
    )


def best_step(gradient, hessian, lowest, highest, simplex):
    """The bounded maximum of a quadratic, by trying every face of the box."""
    k, best = len(gradient), (-np.inf, None)
    for sides in product((0, -1) if simplex else (0, -1, 1), repeat=k):
        sides = np.array(sides)
        pins = np.vstack([np.eye(k)[sides != 0], np.ones((int(simplex), k))])
        values = np.append(np.where(sides < 0, lowest, highest)[sides != 0], [0] * simplex)
        if len(pins) <= k:
            system = np.block([[hessian, pins.T], [pins, np.zeros((len(pins),) * 2)]])
            step = np.linalg.solve(system, np.append(gradient, values))[:k]
            gain = gradient @ step - step @ hessian @ step / 2
            if (step >= lowest - 1e-12).all() and (step <= highest + 1e-12).all() and gain > best[0]:
                best = gain, step
    return best


def pack(ref, alt):
    """The block of `kernels.calls`, from `[loci, samples]` counts."""
    planes = np.pad([ref > 0, alt > 0], [(0, 0), *((0, -size % 64) for size in ref.shape)])
    words = np.packbits(planes, axis=2, bitorder="little").view(np.uint64)
    return np.ascontiguousarray(words.reshape(2, -1, 64, words.shape[2]).transpose(1, 3, 0, 2))


def unpack(words, shape):
    """Whether each call of a block is there."""
    bits = np.ascontiguousarray((words[:, :, 0] | words[:, :, 1]).transpose(0, 2, 1)).view(np.uint8)
    return np.unpackbits(bits.reshape(-1, bits.shape[2]), axis=1, bitorder="little")[: shape[0], : shape[1]] == 1


def aligned(q, like):
    return q[:, linear_sum_assignment(like.T @ q, maximize=True)[1]]


def dataset(calls, contigs=None, **more):
    contig_ids, index = np.unique(["1"] * len(calls) if contigs is None else contigs, return_inverse=True)
    ids = np.array([f"s{number}" for number in range(calls.shape[1])], object)
    return variables.dataset(call_genotype=calls, sample_id=ids, contig_id=contig_ids, variant_contig=index, **more)


def vcf_text(calls, samples=None, contig="1", separator="/", extra=""):
    """`extra` is the value of a DP field after each call."""
    samples = [f"s{number}" for number in range(calls.shape[1])] if samples is None else samples
    lines = [
        "##fileformat=VCFv4.2",
        f"##contig=<ID={contig}>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Depth">',
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *samples]),
    ]
    for row, site in enumerate(calls.tolist()):
        alts = ",".join("C" + "G" * length for length in range(max(1, calls[row].max())))
        cells = [separator.join("." if a == -1 else str(a) for a in call if a != -2) + extra for call in site]
        fixed = [contig, str(row + 1), f"v{row}", "A", alts, ".", "PASS", ".", "GT:DP" if extra else "GT"]
        lines.append("\t".join(fixed + cells))
    return "\n".join(lines) + "\n"


def popscale_cli(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def run(*arguments):
    """The command line, in this process."""
    return CliRunner().invoke(application(), list(map(str, arguments)))


def succeeds(*arguments):
    outcome = run(*arguments)
    assert outcome.exit_code == 0, (outcome.output, outcome.exception)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start(stack, *command, **options):
    """A server that is ended when `stack` unwinds."""
    process = stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
    stack.callback(process.kill)
    return process


def directory_of(pid):
    try:
        return psutil.Process(pid).cwd()
    except psutil.Error:
        return None


def drawn_from(q, variants, seed, **options):
    """A simulated cohort with these proportions."""
    ds = popscale.simulate_cohort(samples=len(q), variants=variants, k=q.shape[1], seed=seed, **options)
    h = ds.true_variant_ancestry_frequency.values @ q.T
    calls = (np.random.default_rng(seed).random((*h.shape, 2), np.float32) < h[..., None]).astype(np.int8)
    kept = ds.drop_vars(["sample_label", "call_genotype_mask"], errors="ignore")
    return kept.assign(variables.dataset(call_genotype=calls, true_sample_ancestry=q))


def against_truth(result, name="sample_ancestry"):
    """A result's variable, with its ancestries in the order of the true ones."""
    overlaps = result.true_sample_ancestry.values.T @ np.nan_to_num(result.sample_ancestry.values)
    return result[name].values[:, linear_sum_assignment(overlaps, maximize=True)[1]]


def error(result):
    return np.sqrt(np.mean((against_truth(result) - result.true_sample_ancestry.values) ** 2))


def coverage(result):
    """Of the true shares from 0.05 to 0.95, by 1.96 standard errors."""
    truth = result.true_sample_ancestry.values
    covered = np.abs(against_truth(result) - truth) < 1.96 * against_truth(result, "sample_ancestry_sd")
    return covered[(truth > 0.05) & (truth < 0.95)].mean()


def with_calls(ds, calls):
    """The same loci, with other people."""
    ids = np.array([f"s{number}" for number in range(calls.shape[1])], object)
    return ds.drop_dims("samples").assign(variables.dataset(call_genotype=calls, sample_id=ids))
