"""The posterior's model under NumPyro's NUTS. `posterior.py` runs this in an environment that has NumPyro."""

import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value


def model(data: dict[str, Any]) -> None:
    k = data["q"].shape[1]
    alpha = numpyro.sample("alpha", dist.LogNormal(data["prior_mean"], data["prior_sd"]).expand([k]))
    q = numpyro.sample("q", dist.Dirichlet(alpha).expand([len(data["q"])]))
    shape = jnp.where(data["common"][:, None], 1.0, 0.25) * jnp.ones(k)
    f = numpyro.sample("f", dist.Beta(shape, shape))
    scale = jnp.eye(k - 1) / (k * data["prior_drift"])
    root = numpyro.sample("root", dist.WishartCholesky(float(k), scale_matrix=scale))
    distances = data["weights"] * ((f @ data["contrasts"] @ root) ** 2).sum(axis=1)
    tails = data["tails"]
    tie = (
        data["common"].sum() * jnp.log(jnp.diag(root)).sum() - (tails + k - 1) / 2 * jnp.log1p(distances / tails).sum()
    )
    numpyro.factor("tie", tie)
    h = (1e-5 + (1 - 2e-5) * f) @ q.T
    terms = data["alt"] * jnp.log(h) + data["ref"] * jnp.log1p(-h)
    # Measured from each locus's value at the start, or float32 could not resolve the differences in energy.
    numpyro.factor("calls", (terms.sum(axis=1) - data["offsets"]).sum())


def main(problem: str, output: str, warm_up: str, draws: str, depth: str) -> None:
    data = dict(np.load(problem))
    start = {name: data[name] for name in ("q", "f", "alpha", "root")}
    sampler = NUTS(lambda: model(data), init_strategy=init_to_value(values=start), max_tree_depth=int(depth))
    chain = MCMC(sampler, num_warmup=int(warm_up), num_samples=int(draws), progress_bar=False)
    chain.warmup(jax.random.key(0))
    jax.block_until_ready(chain.post_warmup_state)
    began = time.perf_counter()
    chain.run(jax.random.key(1), extra_fields=("num_steps",))
    q = np.asarray(chain.get_samples()["q"])
    np.savez(output, q=q, seconds=time.perf_counter() - began, steps=chain.get_extra_fields()["num_steps"])


if __name__ == "__main__":
    main(*sys.argv[1:])
