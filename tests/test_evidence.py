"""What a call counts as: each field's layout, and the choice among a call, likelihoods, a dosage and nothing."""

import numpy as np
import plain
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from test_genotype_files import save_vcf

import popscale
from popscale import InputError, variables
from popscale.cohort.calls import LOCI, SAMPLES
from popscale.cohort.load import load_cohort
from popscale.engine.executor import Resources, open_executor
from popscale.io import vcf
from popscale.kernels.likelihood import derivatives, from_tiles
from popscale.kernels.uncertain import pack_evidence

DECLARED = {
    **dict.fromkeys(("GT", "LGT", "FT"), ("1", "String")),
    **dict.fromkeys(("DP", "GQ", "RD", "PS"), ("1", "Integer")),
    **dict.fromkeys(("LAA", "LPL", "LAD"), (".", "Integer")),
    **dict.fromkeys(("GL", "GP"), ("G", "Float")),
    **{"PL": ("G", "Integer"), "AD": ("R", "Integer"), "DS": ("A", "Float"), "HDS": ("2", "Float")},
}
FLAT = [1 / 3] * 3


def vcf_of(*records, contig="1", **numbers):
    """Each record is `ALT FORMAT cell cell ...`, and its ALT may end in `/FILTER`."""
    rows = [record.split() for record in records]
    used = {name for row in rows for name in row[1].split(":")}
    lines = ["##fileformat=VCFv4.2", f"##contig=<ID={contig}>"]
    lines += [f'##FILTER=<ID={name},Description="">' for name in ("low", "GENOTYPED")]
    for name in sorted(used):
        number, kind = DECLARED[name]
        lines.append(f'##FORMAT=<ID={name},Number={numbers.get(name, number)},Type={kind},Description="">')
    names = [f"s{number}" for number in range(len(rows[0]) - 2)]
    lines.append("\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *names]))
    for position, (site, *cells) in enumerate(rows, 1):
        alt, _, failed = site.partition("/")
        lines.append("\t".join([contig, str(position), ".", "A", alt, ".", failed or ".", ".", *cells]))
    return "\n".join(lines) + "\n"


@pytest.fixture(params=["vcf", "bcf"])
def read(request, tmp_path):
    def read_records(*records, numbers=(), **options):
        path = save_vcf(tmp_path, vcf_of(*records, **dict(numbers)), request.param)
        return popscale.read(path, **options).compute()

    return read_records


def phred(*values):
    likelihoods = 10 ** (-np.array(values) / 10)
    return likelihoods / likelihoods.sum()


def test_each_call_counts_by_what_it_has(read):
    ds = read("G GT:PL 0/0:0,3,20 0/1:. 1/1:90,30,0 0|1:0,3,20 ./.:6,0,9 ./.:. 0/0:0,0,0 1/1:0,30,90")
    expected = [phred(0, 3, 20), [0, 1, 0], [0, 0, 1], [0, 1, 0], phred(6, 0, 9), FLAT, FLAT, phred(0, 30, 90)]
    np.testing.assert_allclose(ds.call_likelihood[0], expected, atol=1e-6)


@pytest.mark.parametrize("evidence", ["auto", "calls"])
def test_a_call_with_no_reads_is_missing_unless_it_is_imputed(read, evidence):
    ds = read(
        "G GT:AD:DP:GQ:PL 0/0:0,0:0:0:0,0,0 0/0:0,0:0:.:. 0/0:9,0:9:0:0,0,0 0:0,0:0:0:0,0 0/0:0,0:30:60:0,60,900",
        "G GT:AD 0/0:0,0 0/0:. 0/0:30,0 0|0:0,0 0/0",
        "G GT:DP:DS 0/0:0:. 0/0:0:0.01 0/0:.:. 0/0:1 0/0:0",
        "G GT:GQ 0/0:0 0/0:40 0/0:. 0|0:0 0/0",
        evidence=evidence,
    )
    assert "call_likelihood" not in ds and "call_dosage" not in ds
    expected = [[-1, -1, -1, -1, 0], [-1, 0, 0, 0, 0], [-1, 0, 0, 0, -1], [-1, 0, 0, 0, 0]]
    assert ds.call_genotype.values[..., 0].tolist() == expected
    assert ds.call_genotype.values[0, 3].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("G,T GT:PL 2:6,9,0", phred(6, np.inf, 0)),
        ("G,T GT:PL .:6,0,9", phred(6, np.inf, 0)),
        ("G GT:PL 1:6,3,0", phred(6, np.inf, 0)),
        ("C,G,T,AA GT:PL 0/4:5,40,40,40,40,40,40,40,40,40,0,40,40,40,7", phred(5, 0, 7)),
        ("G,T GT:PL 0/0:0,3,20,.,.,.", phred(0, 3, 20)),
        ("G,T GT:PL 0/0:0,.,.,.,.,.", [1, 0, 0]),
        (". GT:PL 0/0:0", [1, 0, 0]),
        ("G GT:GL 1/1:-inf,-0.3,0", phred(np.inf, 3, 0)),
        ("C,G,T GT:LAA:LPL 0/3:3:6,0,9", phred(6, 0, 9)),
        ("C,G,T GT:LAA:LPL 2/3:2,3:20,9,6,7,0,8", phred(20, 7, 0)),
        ("C,G,T GT:LAA:LPL 0/0:.:0", [1, 0, 0]),
        ("C,G,T GT:LAA:LAD 3/3:3:0,1", np.array([0.01, 0.5, 0.99]) / 1.5),
    ],
)
def test_ploidy_and_alleles_decide_the_layout(read, record, expected):
    np.testing.assert_allclose(read(record, "G GT:PL:AD 0/0:0,3,20").call_likelihood[0, 0], expected, atol=1e-6)


def test_the_header_decides_what_ad_counts(read):
    expected = read("G GT:AD 0/0:2,0 0/1:1,1 1/1:0,3").call_likelihood
    for number in "1A":
        found = read("G GT:RD:AD 0/0:2:0 0/1:1:1 1/1:0:3", numbers={"AD": number}).call_likelihood
        np.testing.assert_array_equal(found, expected)
    assert "call_likelihood" not in read("G GT:AD 0/0:0 0/1:1 1/1:3", numbers={"AD": "1"})


def test_local_calls_take_the_alleles_of_laa(read):
    ds = read("C,G,T LGT:LAA 0/1:3 1|2:2,3 0/0:. ./.:. 1:2")
    assert ds.call_genotype.values[0].tolist() == [[0, 3], [2, 3], [0, 0], [-1, -1], [2, -2]]
    with pytest.raises(InputError, match="1:1: sample s0 has an allele that LAA does not list"):
        read("C,G,T LGT:LAA 0/2:3")


@pytest.mark.parametrize(
    "record", ["G GT:PL 0/0:9,9,9,9,0,9,9,9,9,9", "G,T GT:PL 0/1:3,0,9", "G GT:AD 0/1:1,1,1", "G GT:DS 0/1:0.5,0.2"]
)
def test_a_field_that_fits_no_layout_is_refused_unless_calls_are_asked_for(read, record):
    with pytest.raises(InputError, match=r"1:1: sample s0 has \d+ values of .*--evidence calls"):
        read(record)
    assert read(record, evidence="calls").call_genotype.min() == 0


def test_what_fails_a_filter_is_left_out_and_counted(read, caplog):
    caplog.set_level("INFO")
    records = "G/PASS GT:FT 0/1:PASS 0/1:low 0/1:. 0/1", "G/low GT 0/1 0/1 0/1 0/1", "G/GENOTYPED GT 0/0 0/0 0/0 0/0"
    ds = read(*records)
    assert ds.variant_position.values.tolist() == [1, 3] and ds.call_genotype.values[0, :, 1].tolist() == [1, -1, 1, 1]
    assert "1 records that fail FILTER (low)" in caplog.text and "1 calls that fail FT" in caplog.text
    assert read(*records, keep_filtered=True).call_genotype.values[:2, :, 1].tolist() == [[1] * 4] * 2
    with pytest.raises(InputError, match=r"Every record .* --keep-filtered"):
        read(records[1])


@pytest.mark.parametrize(
    "record",
    [
        "G DS 0.3 1.95 . 1",
        "G HDS 0.1,0.2 1,0.95 . 0,1",
        "G GP 0.75,0.2,0.05 0,0.05,0.95 0,0,0 0,1,0",
        "G GP 1.249,6.990,13.01 99,13.01,0.223 . 99,0,99",
    ],
)
def test_posteriors_give_dosages_and_the_sure_ones_calls(read, record):
    ds = read(record)
    assert "call_likelihood" not in ds
    np.testing.assert_allclose(ds.call_dosage[0], [0.3, 1.95, np.nan, np.nan], atol=1e-3)
    assert ds.call_genotype.values[0].tolist() == [[-1, -1], [1, 1], [-1, -1], [0, 1]]


def test_a_dosage_yields_to_a_phased_call_and_a_callers_posterior_to_its_likelihoods(read):
    assert "call_dosage" not in read("G GT:DS 0|0:0.4 0|1:0.7")
    np.testing.assert_allclose(read("G GT:DS 0|0:0.4 1:0.7", evidence="DS").call_dosage, [[0.4, 0.7]])
    ds = read("G GT:PL:GP 0/0:0,3,20:0.9,0.1,0 0/0:.:0.9,0.1,0")
    np.testing.assert_allclose(ds.call_likelihood[0, 0], phred(0, 3, 20), atol=1e-6)
    np.testing.assert_allclose(ds.call_dosage, [[np.nan, 0.1]])


def test_phase_sets_keep_every_digit(read):
    assert read("G GT:PS 0|1:200000001 0/1:. 0/1").call_PS.values.tolist() == [[200_000_001, -1, -1]]


def test_doubt_is_found_in_one_sample_in_one_stretch_or_in_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(vcf, "_BYTES_PER_CHUNK", 4000)
    deep, shallow = " 0/1:90,0,90", " 0/0:0,3,20"
    cases = {
        "deep": ["G GT:PL" + deep * 30] * 99 + ["G GT:PL" + shallow * 30],
        "sample": ["G GT:PL" + deep * 29 + shallow] * 100,
        "stretch": ["G GT:PL" + deep * 30] * 70 + ["G GT:PL" + shallow * 30] * 30,
    }
    for contig, records in cases.items():
        (tmp_path / contig).write_text(vcf_of(*records, contig=contig))
        assert ("call_likelihood" in popscale.read(tmp_path / contig)) == (contig != "deep")
    both = popscale.read(tmp_path / "deep", tmp_path / "sample").call_likelihood.values
    np.testing.assert_allclose(both[[0, -1], -1], [[0, 1, 0], phred(0, 3, 20)], atol=1e-6)


def test_a_store_gives_the_evidence_of_its_vcf(tmp_path):
    from bio2zarr import vcf as bio2zarr

    text = vcf_of(
        "G,T GT:DP:PL:FT 0/0:1:0,3,20,3,20,20:PASS 2:1:6,9,0:PASS 0/0:0:.:PASS 0/1:9:90,0,90,90,90,90:low",
        "G GT:DS:GL 0/0:0.3:. 0/1:.:-0.5,0,-1 0/1:.:. ./.:.:.",
        "G/low GT 0/0 0/0 0/0 0/0",
    )
    path = save_vcf(tmp_path, text, "bgzf")
    bio2zarr.convert([path], tmp_path / "in.vcz", worker_processes=0)
    names = ["call_genotype", "call_likelihood", "call_dosage"]
    expected = popscale.read(path)[names].compute()
    xr.testing.assert_allclose(popscale.read(tmp_path / "in.vcz")[names], expected)
    popscale.convert(path, output=tmp_path / "ours.zarr")
    xr.testing.assert_allclose(popscale.read(tmp_path / "ours.zarr")[names], expected)


@given(st.integers(0, 2**32), st.booleans())
def test_derivatives_of_any_evidence_are_those_of_plain_formulas(seed, samples_own):
    rng, shape = np.random.default_rng(seed), (64, 70)
    q, f = rng.dirichlet(np.ones(3), 70), rng.uniform(0.02, 0.98, (64, 3))
    is_haploid, is_imputed = rng.random((2, *shape)) < 0.3
    calls = np.int8(np.stack([0 * is_haploid, -2 * is_haploid], axis=2))
    likelihoods = rng.dirichlet(np.full(3, 2), shape)
    likelihoods[is_haploid, 1] = 0
    likelihoods /= likelihoods.sum(axis=2, keepdims=True)
    copies = 2 - is_haploid
    dosages = np.where(is_imputed, rng.uniform(0.01, 0.49, shape) * copies, np.nan)

    def log_likelihood(h):
        ref, both, alt = likelihoods.transpose(2, 0, 1)
        chance = np.where(
            is_haploid, ref * (1 - h) + alt * h, ref * (1 - h) ** 2 + 2 * both * h * (1 - h) + alt * h * h
        )
        return np.where(is_imputed, dosages * np.log(h) + (copies - dosages) * np.log(1 - h), np.log(chance))

    layers = pack_evidence(calls, np.float32(likelihoods), np.float32(dosages), np.empty((0, 0), bool), 0)

    def packed(f):
        own, other = np.float32(q if samples_own else f), np.float32(f if samples_own else q)
        found = (derivatives(each[None].transpose(0, 2, 3, 1).copy(), samples_own, own, other) for each in layers)
        (two, two_logs), (one, one_logs) = found
        return from_tiles(two + one / 2, len(own))[:, :3], two_logs + one_logs / 2

    h, axis = f @ q.T, int(not samples_own)
    slope = (log_likelihood(h + 1e-6) - log_likelihood(h - 1e-6)) / 2e-6
    gradient, logs = packed(f)
    # A sample's gradient holds up to a constant, and a likelihood up to a factor.
    expected = slope.T @ f if samples_own else slope @ q
    np.testing.assert_allclose(*((each - samples_own * each[:, :1]) for each in (gradient, expected)), atol=0.03)
    change = (log_likelihood(h) - log_likelihood(np.full(shape, 0.5))).sum(axis=axis)
    np.testing.assert_allclose(logs - packed(np.full(f.shape, 0.5))[1], change, atol=0.01)


def test_blocks_of_sure_calls_keep_two_bits_beside_blocks_of_likelihoods():
    rng = np.random.default_rng(0)
    calls = rng.integers(0, 2, (70, 2100, 2), np.int8)
    calls[::3, ::5, 1] = -2
    counts = np.where(calls[..., 1] < 0, 2 * calls[..., 0], calls.sum(axis=2))
    dosages = np.full(counts.shape, np.nan, np.float32)
    dosages[1, -1] = 0.5
    ds = plain.dataset(calls).assign(variables.dataset(call_dosage=dosages))
    with open_executor(Resources(None, None, None), 0) as executor:
        cohort = load_cohort(ds, executor, autosomes="all")
        nothing = np.empty((70, 0)), np.empty((2100, 0))
        (wide,) = cohort.calls.sweep(SAMPLES, lambda b, own, _: (np.full(len(own), b.nbytes > 10**5),), *nothing[::-1])
        assert wide[-1] and not wide[:1024].any()
        alts = np.where(np.isnan(dosages), counts * np.where(calls[..., 1] < 0, 0.5, 1), dosages)
        rows = np.array([0, 1, 69])
        found = cohort.calls.of_rows(rows).product(LOCI, (0, 1, 2), np.ones((2100, 1)))[:, 0]
        np.testing.assert_allclose(found, alts[rows].sum(axis=1))
        halved = cohort.calls.with_one_trial(np.arange(2100) % 2 == 1).product(LOCI, (2, 2, 2), np.ones((2100, 1)))
        np.testing.assert_allclose(halved[:, 0], (2 - ((calls[..., 1] < 0) | (np.arange(2100) % 2 == 1))).sum(axis=1))


def write_cells(path, form, cells):
    path.write_text(vcf_of(*(f"G {form} " + " ".join(row) for row in cells)))
    return path


def read_cells(counts, depth, rng):
    """GT:PL of Poisson reads, called one at a time."""
    reads, shares = rng.poisson(depth, counts.shape), np.array([0.01, 0.5, 0.99])
    alts = rng.binomial(reads, shares[counts])[..., None]
    scaled = -10 * (alts * np.log10(shares) + (reads[..., None] - alts) * np.log10(1 - shares))
    scaled = (scaled - scaled.min(axis=2, keepdims=True)).round().astype(int)
    names = np.array(["0/0", "0/1", "1/1"])[scaled.argmin(axis=2)].ravel().tolist()
    cells = [f"{name}:{a},{b},{c}" for name, (a, b, c) in zip(names, scaled.reshape(-1, 3).tolist(), strict=True)]
    return np.array(cells, object).reshape(counts.shape)


def imputed(counts, r2, rng):
    """Calibrated posteriors, from a noisy look at each genotype and the cohort's frequency."""
    p = counts.mean(axis=1, keepdims=True).clip(0.02, 1.98) / 2
    spread = np.sqrt(2 * p * (1 - p) * (1 - r2) / r2) * 1.08
    seen = counts + spread * rng.standard_normal(counts.shape)
    priors = (1 - p) ** 2, 2 * p * (1 - p), p * p
    posterior = np.stack([prior * np.exp(-(((seen - g) / spread) ** 2) / 2) for g, prior in enumerate(priors)], axis=2)
    return posterior / posterior.sum(axis=2, keepdims=True)


def error_in_q(ds, truth, **options):
    return np.sqrt(
        np.mean((plain.aligned(popscale.fit(ds, k=3, **options).sample_ancestry.values, truth) - truth) ** 2)
    )


def test_dosages_beat_their_hard_calls(cohort, tmp_path):
    counts, truth = cohort.call_genotype.values[:2000].sum(axis=2).clip(0), cohort.true_sample_ancestry.values
    posterior = imputed(counts, 0.7, np.random.default_rng(0))
    dosages, names = posterior @ np.arange(3), np.array(["0/0:", "0/1:", "1/1:"])[posterior.argmax(axis=2)]
    path = write_cells(tmp_path / "in.vcf", "GT:DS", np.strings.add(names, np.strings.mod("%.2f", dosages)).tolist())
    soft, hard = popscale.read(path), popscale.read(path, evidence="calls")
    assert error_in_q(soft, truth, estimate="ml") < 0.97 * error_in_q(hard, truth, estimate="ml")
    assert error_in_q(soft, truth) < error_in_q(hard, truth)


@pytest.fixture(scope="module")
def two_batches(tmp_path_factory):
    """Three populations of 40, each half on an array and half read at 2x."""
    rng = np.random.default_rng(0)
    p = rng.uniform(0.1, 0.9, (3000, 1))
    counts = rng.binomial(2, rng.beta(6 * p, 6 * (1 - p), (3000, 3)).repeat(40, axis=1))
    cells = read_cells(counts, 2, rng)
    cells[:, ::2] = np.array(["0/0:.", "0/1:.", "1/1:."])[counts[:, ::2]]
    return popscale.read(write_cells(tmp_path_factory.mktemp("batches") / "in.vcf", "GT:PL", cells)).compute()


def test_array_calls_beside_shallow_reads_make_no_batch(two_batches):
    means = popscale.fit(two_batches, k=3).sample_ancestry.values.reshape(3, 20, 2, 3).mean(axis=1)
    assert np.abs(means[:, 0] - means[:, 1]).max() < 0.01 and means.max(axis=2).min() > 0.95


def test_references_with_gt_alone_supervise_samples_with_likelihoods(two_batches):
    known = {f"s{sample}": "ABC"[sample // 40] for sample in range(0, 120, 2)}
    q = popscale.fit(two_batches, supervised=known).sample_ancestry.values
    assert q[np.arange(120), np.arange(120) // 40].min() > 0.85


def test_quality_control_takes_likelihoods(two_batches):
    likelihoods = two_batches.call_likelihood.values.copy()
    likelihoods[0], likelihoods[1], likelihoods[2] = phred(0, 6, 40), phred(15, 0, 15), FLAT
    likelihoods[3:, 1] = FLAT
    ds = two_batches.assign(variables.dataset(call_likelihood=likelihoods))
    found = popscale.qc(ds, max_r2=1)
    steps = found.qc_step_id.values
    assert steps[found.variant_qc_step.values[:3]].tolist() == ["frequency", "Hardy-Weinberg", "missing"]
    assert np.flatnonzero(found.sample_qc_step).tolist() == [1] and (found.variant_qc_step == 0).mean() > 0.45
    q = popscale.fit(ds, k=3, qc=True).sample_ancestry.values
    assert np.nanmean(np.delete(q, 1, axis=0).max(axis=1)) > 0.9


@pytest.mark.parametrize("depth", [2, 5])
def test_quality_control_finds_relatives_among_few_reads_and_no_others(depth):
    rng = np.random.default_rng(0)
    p = rng.uniform(0.1, 0.9, (6000, 1))
    calls = np.int8(rng.random((6000, 60, 2)) < rng.beta(4 * p, 4 * (1 - p), (6000, 3)).repeat(20, axis=1)[..., None])
    calls[:, 1], calls[:, 31, 0] = calls[:, 0], calls[:, 30, 0]
    found = popscale.qc(popscale.simulate_reads(plain.dataset(calls), depth=depth), pca=False)
    assert found.pair_sample.values.tolist() == [[0, 1], [30, 31]]
    assert 0.4 < found.pair_kinship[0] < 0.55 and found.pair_kinship[1] < 0.3


def test_poor_imputation_makes_no_relatives_and_fails_no_test():
    rng = np.random.default_rng(0)
    calls = np.int8(rng.random((3000, 150, 2)) < rng.uniform(0.2, 0.8, (3000, 1, 1)))
    calls[:, 1] = calls[:, 0]
    dosages = imputed(calls.sum(axis=2), 0.35, rng) @ np.arange(3)
    dosages[::3] = np.nan
    found = popscale.qc(plain.dataset(calls, call_dosage=dosages), pca=False)
    assert found.pair_sample.values.tolist() == [[0, 1]] and not found.variant_qc_step.any()
