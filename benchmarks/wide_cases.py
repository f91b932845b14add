"""The tables of wide.py. Every entry is a Python expression, which is also the name of its case.

An expression may use the names in INPUTS, which are made before its clock starts, and those that
wide.py supplies: the modules, `rng`, `n` objects, `k` bins, a temporary `folder` and `drawn`.
"""

INPUTS = {
    "bins": "Bins.linear(0, 3, k)",
    "edges": "bins.edges[0]",
    "grid": "Bins.grid(np.linspace(0, 3, k // 4 + 2), np.linspace(0, 3, 5), names=['x', 'y'])",
    "true": "3 * rng.beta(rng.uniform(2, 4), rng.uniform(3, 7), n)",
    "sigma": "rng.uniform(0.04, 0.1) * rng.uniform(0.5, 1.5, n)",
    "measured": "rng.normal(true, sigma)",
    "scores": "(edges - measured[:, None]) / sigma[:, None]",
    "pairs": "rng.normal(np.column_stack([true, rng.uniform(0, 3, n)]), 0.1)",
    "samples": "rng.normal(measured[:, None].clip(0, 3), sigma[:, None], (n, 100))",
    "levels": "np.linspace(0.02, 0.98, 25)",
    "bell": "lambda z, mean, width: -(((z - mean) / width) ** 2) / 2",
    "quantiles": "stats.norm.ppf(levels, measured[:, None], sigma[:, None])",
    "counts": "rng.poisson(10 * true)",
    "successes": "rng.binomial(30, true / 3)",
    "simulated": "rng.uniform(0, 3, n)",
    "smeared": "rng.normal(simulated, 0.08)",
    "found": "rng.random(n) < 1 - simulated / 6",
    "classes": "bins.index(simulated)",
    "guesses": "bins.index(smeared.clip(0, 3))",
    "lk": "Likelihoods.from_gaussian(measured, sigma, bins)",
    "rows": "lk.toarray()",
    "logs": "np.log(rows + 1e-300)",
    "posteriors": "rows / rows.sum(axis=1, keepdims=True)",
    "frame": "pandas.DataFrame(posteriors)",
    "csr": "sparse.csr_array(rows * (rows > 1e-6))",
    "weights": "rng.integers(1, 4, n)",
    "flat": "np.full(k, 1 / k)",
    "efficiency": "1 - bins.centers / 6",
    "selection": "Selection(efficiency, 'on_truth')",
    "injections": "Selection.from_injections(simulated, found, bins, 'on_truth')",
    "cut": "Selection.from_injections(simulated, found, bins, 'on_measurement')",
    "depth": "Systematic('depth', Selection(efficiency**1.1, 'on_truth'))",
    "response": "Response.from_events(simulated, smeared, bins, found=found)",
    "matrix": "Response.from_matrix(response.matrix, bins, bins)",
    "binned": "Likelihoods.from_binned(response, values=measured)",
    "lk_grid": "Likelihoods.from_gaussian(pairs, 0.1, grid)",
    "lk_hats": "Likelihoods.from_gaussian(measured, sigma, Basis(bins, order=1))",
    "lk_samples": "Likelihoods.from_samples(samples, bins, 'flat')",
    "lk_sparse": "Likelihoods(csr, bins)",
    "lk_lazy": "Likelihoods(rows, bins, lazy=True)",
    "reference": "np.histogram(true[:200], edges)[0]",
    "units": "dict(enumerate(np.arange(k) // 4))",
    "halves": "{'low': range(k // 2), 'high': range(k // 2, k)}",
    "groups": "rng.integers(3, size=n)",
    "features": "rng.normal(np.eye(3)[groups] * 2)",
    "classifier": "ClassLikelihoods(linear_model.LogisticRegression()).fit(features, groups)",
    "model": "PopulationModel(lk, Dirichlet(1))",
    "points": "rng.normal(size=(64, k - 1))",
    "result": "infer(lk, Dirichlet(1), rng=rng)",
    "other": "infer(lk, Dirichlet(0.5), rng=rng)",
    "on_grid": "infer(lk_grid, rng=rng)",
    "uncertain": "infer(lk, selection=injections, rng=rng)",
    "estimate": "infer(lk, method='map')",
    "estimator": "PopulationEstimator(rng=0).fit(lk)",
    "chains": "result.chains",
    "draws": "result.samples",
    "saved": "result.save(folder / 'saved.npz') or folder / 'saved.npz'",
    "loaded": "load(folder / 'saved.npz') if saved else None",
    "few": "measured[: max(50, n // 100)]",
    "mixture": "mixtures.Telescoping(few, rng=rng).run(200)",
    "ensemble": "qp.hist.create_ensemble(edges, posteriors)",
    "histogram": "hist.Hist(hist.axis.Variable(edges)).fill(measured)",
    "migration": "hist.Hist(*[hist.axis.Variable(edges)] * 2).fill(simulated, smeared)",
    "chunked": "array.from_array(rows, (4096, k))",
    "lk_background": "lk.with_background(Background(1 / 3))",
    "with_background": "infer(lk_background, method='laplace', rng=rng, check=False)",
    "unfolded": "infer(binned, fix_inputs=True, rng=rng)",
    "unconstrained": "rng.normal(size=(4, 1000, k - 1))",
    "ensemble_sampler": "interop.to_emcee(model, rng=rng)",
    "walkers": "ensemble_sampler[0].run_mcmc(ensemble_sampler[1], 20) and ensemble_sampler[0]",
    "jit": "jax.config.update('jax_enable_x64', True) or jax.jit",
    "new_quantifier": "interop.BinferenceQuantifier(linear_model.LogisticRegression(), rng=0)",
    "quantifier": "new_quantifier.fit(features, groups)",
    "simulator": "simulate.prior_predictive(Dirichlet(1), Bins.categories(3))",
    "covered": "validation.coverage(simulator, n_simulations=2, rng=rng)",
    "ranked": "validation.sbc(simulator, n_simulations=2, rng=rng)",
    "exact": "validation.exact_posterior(Likelihoods(rows[:100, :3] + 0.1), Dirichlet(1))",
    "saved_mixture": "mixture.save(folder / 'kept.npz') or folder / 'kept.npz'",
    "poisson_prior": "mixtures.MFM(family=mixtures.Poisson())",
}

# What the floors are made of. Each is the best of three timings, or two if that is slow.
UNITS = {
    "nothing": "None",
    "copy": "rows.copy()",
    "ndtr": "special.ndtr(rows)",
    "student": "special.stdtr(4, scores)",
    "owen": "special.owens_t(pairs[:, :1] - edges, 0.5)",
    "logistic": "stats.logistic.logcdf(scores)",
    "inversions": "special.ndtri(special.ndtr(rng.random((100, n))))",
    "steps": "special.ndtr(true[::16, None] - np.linspace(0, 3, 1024))",
    "fits_table": "fits.BinTableHDU(np.zeros(200, 'f8,f8,f8,f8'))",
    "search": "np.searchsorted(edges, samples)",
    "tally": "np.histogram2d(simulated, smeared, [edges, edges])",
    "gradient": "(1 / (rows @ flat)) @ rows",
    "product_of_64": "(1 / (rows @ draws[:64].T)).T @ rows",
    "gammas": "rng.standard_gamma(0.5, (4000, k))",
    "fit": "infer(lk, rng=rng)",
    "regression": "linear_model.LogisticRegression().fit(features, groups)",
    "sort": "np.sort(draws, axis=0)",
    "savez": "np.savez(folder / 'floor.npz', draws)",
    "figure": "drawn(pyplot.subplots()[1])",
    "panels": "drawn(pyplot.subplots(4, 4)[1])",
    "normals": "special.ndtr(np.linspace(-3, 3, 2000 * 5 * k))",
    "agreement": "[few[:, None] == few for _ in range(1000)]",
    "crossing": "np.bincount(mixture.partitions[:2000].ravel())",
    "compiling": "jit(jax.grad(lambda x: (x * x).sum()))(points[0])",
}

# Each floor, in UNITS, with its cases. These grow with the number of objects, and are also run at
# ten times the large size.
GROWING = {
    "copy": """
        Likelihoods(rows, bins)
        Likelihoods(csr, bins)
        Likelihoods(rows, bins, weights=weights, selection=selection)
        Likelihoods.from_table(posteriors, bins, interim=efficiency)
        Likelihoods.from_table(frame, bins, interim='flat')
        lk.subset(found)
        lk.with_weights(weights)
        lk.with_selection(selection)
        lk.with_background(Background(1 / 3))
        lk.to_sparse(1e-6)
        lk.compress(3)
        lk_sparse.to_dense()
        lk_lazy.load()
        lk.stack()
        lk.toarray()
        Likelihoods(chunked, bins).load()
        as_objects(lk)[: n // 2]
        simulate.resampled(lk, true, reference, n)(rng)
        loaded.attach(lk)
        estimate.assignment_probabilities()
        estimate.predict_proba(lk)
        estimate.log_predictive(lk)
    """,
    "ndtr": """
        Likelihoods.from_log(logs, bins)
        Likelihoods.from_gaussian(measured, sigma, bins)
        Likelihoods.from_gaussian(measured, sigma, Bins.log(0.01, 3, k))
        Likelihoods.from_gaussian(pairs, 0.1, grid)
        Likelihoods.from_poisson(counts, bins, 10)
        Likelihoods.from_binomial(successes, 30, Bins.linear(0, 1, k))
        Likelihoods.from_quantiles(quantiles, levels, bins, 'likelihood')
        interop.from_qp(ensemble, bins, interim='flat')
        simulate.mock_1d(n, bins, rng=rng)
        simulate.mock_2d(n, grid, rng=rng)
        simulate.mock_categorical(n, k, rng=rng)
        simulate.prior_predictive(Dirichlet(1), bins, n)(rng)
    """,
    "student": """
        Likelihoods.from_student_t(measured, sigma, 4, bins)
    """,
    "2 * owen": """
        Likelihoods.from_gaussian(pairs, None, grid, np.eye(2) / 200 + 0.005)
    """,
    "logistic": """
        Likelihoods.from_density(stats.logistic(measured, sigma), bins, 'likelihood')
    """,
    "2 * ndtr": "lk.on_basis(Basis(bins, order=1))",
    "10 * ndtr": """
        Likelihoods.from_density(bell, bins, 'likelihood', args=(measured, sigma), log=True)
    """,
    "search": "Likelihoods.from_samples(samples, bins, 'flat')",
    "tally": """
        bins.index(measured)
        bins.contains(measured)
        Selection.from_injections(simulated, found, bins, 'on_truth')
        Response.from_events(simulated, smeared, bins, found=found)
        Response.from_labels(classes, guesses)
        Likelihoods.from_binned(response, values=measured)
        simulate.mock_unfolding(n, rng=rng)
    """,
    "6 * regression": "ClassLikelihoods(linear_model.LogisticRegression()).fit(features, groups)",
    "regression": """
        classifier.transform(features)
        classifier.tally(features)
    """,
    "50 * gradient": """
        PopulationModel(lk)
        infer(lk, method='map')
        infer(lk, method='em')
        infer(lk, method='vb', rng=rng, check=False)
        infer(lk, LogisticRandomWalk(), method='map')
        inference.MAP(model).run()
        inference.EM(model, n_iter=50).run(check=False)
        inference.VB(model, rng=rng).run(check=False)
        PopulationEstimator(method='map').fit(lk)
        diagnostics.missing_information(model)
        result.upper_limit()
        result.summary()
        result.best
        result.prior_information_ratio()
        result.data_support
        estimate.check()
        diagnostics.kkt_gap(model, flat)
        interop.starting_points(model, 4, rng=rng)
    """,
    "100 * gradient": """
        result.realized_counts(100, rng)
        result.realized_counts(100, rng, groups=groups, weights=sigma)
        result.sample_assignments(None, 100, rng)
        estimate.realized_counts(100, rng)
    """,
    "100 * gradient + inversions": """
        result.sample_values(None, 100, rng)
    """,
    "16 * steps": """
        estimate.object_table()
    """,
    "16 * steps + 1000 / 64 * product_of_64": """
        result.object_table()
    """,
    "20 * 50 * gradient": """
        infer(lk, method='bootstrap', n_samples=20, rng=rng)
        inference.Bootstrap(model, rng=rng).run(20)
    """,
    "product_of_64": """
        model.log_density_unconstrained(points)
        model.log_density_unconstrained_and_grad(points)
        model.log_posterior(draws[:64])
    """,
    "7 * crossing": "mixture.partition()",
    "1000 / 64 * product_of_64": """
        result.assignment_probabilities()
        result.assignment_probabilities_loo()
        result.predict_proba(lk)
        result.log_predictive(lk)
        result.log_predictive_loo()
        result.to_datatree()
        estimator.predict(lk)
        estimator.score(lk)
        estimator.score_samples(lk)
        with_background.background_probabilities()
    """,
    "fit": """
        infer(lk, GammaRates(), rng=rng)
        infer(lk, HierarchicalDirichlet(), rng=rng)
        infer(lk, LogisticRandomWalk(), rng=rng)
        infer(lk_grid, rng=rng)
        infer(lk_hats, rng=rng)
        infer(lk_sparse, rng=rng)
        infer(lk_lazy, rng=rng)
        infer(lk_samples, rng=rng)
        infer(lk, selection=selection, rng=rng)
        infer(lk, selection=cut, rng=rng)
        infer(lk, selection=selection, systematics=depth, rng=rng)
        infer(lk, background=Background(1 / 3), rng=rng)
        infer(lk, method='nuts', rng=rng)
        infer(lk, method='laplace', rng=rng, check=False)
        result.log_evidence(rng=rng)
        result.binning_bias(rng)
        estimate.laplace(rng=rng)
        infer_mixture(few, rng=rng)
    """,
    "fit + regression": "quantifier.predict_conf(features)",
    "2 * fit": "compare({'one': result, 'half': other})",
    "3 * fit": "infer_groups(lk, groups, rng=rng)",
    "4 * fit": "infer(lk, MixturePrior.robust(reference), rng=rng)",
}

# These are run at the small and the large size.
OTHERS = {
    "nothing": """
        Bins.from_centers(edges)
        Bins.grid(edges, edges).neighbors()
        Bins.categories(k)
        bins.refine(4)
        bins.coarsen(k)
        grid.flatten(grid.unflatten(grid.volumes))
        Basis(bins, order=1).average(special.expit)
        Density.from_points(edges, 1 + edges).masses(bins)
        response.selection(np.ones(k, bool))
        Systematic('depth', selection)
        Dirichlet.from_base_measure(2.0).bind(bins)
        InverseGamma.between(0.1, 1)
        simulate.population('bimodal', bins)
        mixtures.MFM().conditional(reference + 1, 1.0)
        Basis(grid, order=1, resolution=2).masses
        Measure.from_density(stats.norm.pdf, 0, 3)
        Density.coerce(stats.gamma(3), bins).masses(bins)
        Selection.from_function(special.expit, 'on_truth').on_pieces(bins)
        Selection.combined(efficiency, efficiency).on_pieces(bins)
        Response.from_matrix(response.matrix, bins, bins)
        matrix.rebin(Bins.linear(0, 3, 5))
        Background.from_template(efficiency, count=10, sd=2)
        Background.from_off_source(reference, 0.5)
        conjugate.dirichlet_multinomial_log_marginal(flat, reference)
        conjugate.dirichlet_categorical_log_marginal(flat, reference)
        conjugate.dirichlet_posterior(flat, reference)
        conjugate.dirichlet_predictive(flat, reference)
        conjugate.dirichlet_log_predictive(flat, reference)
        conjugate.dirichlet_log_pdf(flat, flat)
        conjugate.multinomial_log_pmf(flat, reference)
        conjugate.beta_posterior(1, 1, reference, reference)
        conjugate.beta_bernoulli_log_marginal(1, 1, reference, reference)
        conjugate.beta_binomial_log_marginal(1, 1, reference, 200)
        conjugate.ln_multinomial_coefficient(reference)
        conjugate.ln_multivariate_beta(flat)
        conjugate.ln_rising_factorial(flat, reference)
        conjugate.BetaMixture([0.8, 0.2], [20, 1], [60, 1]).effective_sample_size()
        conjugate.NormalMixture([0.7, 0.3], 0, [0.5, 2]).update(1.0, 0.5).quantile(levels)
        conjugate.NormalMixture([0.7, 0.3], 0, [0.5, 2]).effective_sample_size(1)
        conjugate.DirichletMixture([0.5, 0.5], [flat, 9 * flat]).update(reference).quantile(0.5)
        conjugate.DiscreteMixture([0.5, 0.5], posteriors[:2]).update(efficiency).mean
        conjugate.BetaMixture([0.8, 0.2], [20, 1], [60, 1]).update(1, 5).quantile(levels)
        estimate.summary()
        interop.from_hist(histogram, matrix)
        interop.response_from_hist(migration, 'flow', truth_axis=0)
        interop.from_hist(histogram, matrix, background=interop.background_from_hist(histogram))
    """,
    "gammas": """
        Dirichlet(0.5).bind(bins).sample(4000, rng)
        GammaRates(0.5, 1).bind(bins).sample(4000, rng)
        GeneralizedDirichlet().bind(bins).sample(4000, rng)
        DirichletTree.from_groups(units).bind(bins).sample(4000, rng)
        PolyaTree().bind(bins).sample(4000, rng)
        HierarchicalDirichlet().bind(bins).sample(4000, rng)
        LogisticNormal().bind(bins).sample(4000, rng)
        LogisticRandomWalk().bind(bins).sample(4000, rng)
        LogisticGP().bind(bins).sample(4000, rng)
        MixturePrior.robust(reference).bind(bins).sample(4000, rng)
        MixturePrior.robust(reference).effective_sample_size(bins, rng=rng)
        HierarchicalDirichlet(Gamma(2, 1)).bind(bins).sample(4000, rng)
        LogisticRandomWalk(scale=Fixed(1)).bind(bins).sample(4000, rng)
        LogisticRandomWalk(scale=HalfNormal()).bind(bins).sample(4000, rng)
        LogisticRandomWalk(scale=LogNormal()).bind(bins).sample(4000, rng)
        conjugate.log_gamma_draws(0.5, (4000, k), rng)
        conjugate.log_dirichlet_draws(flat, 4000, rng)
        interop.from_unconstrained(model, unconstrained, rng=rng)
        interop.from_emcee(model, walkers, discard=0, rng=rng)
    """,
    "fit": """
        infer(binned, rng=rng)
        infer(binned, fix_inputs=True, rng=rng)
        infer(lk, Dirichlet.reference(), rng=rng)
        infer(lk, GeneralizedDirichlet(1, 5), rng=rng)
        infer(lk, DirichletTree.from_groups(units), rng=rng)
        infer(lk, PolyaTree(), rng=rng)
        infer(lk, LogisticNormal(), rng=rng)
        infer(lk, LogisticGP(), rng=rng)
        infer(lk, selection=injections, rng=rng)
        infer(lk, method='gibbs', rng=rng)
        interop.BinferenceSummarizer.make_stage(interim='flat', n_bins=k).summarize(ensemble)
        infer_mixture(few, errors=0.08, rng=rng)
    """,
    "50 * gradient": "interop.to_emcee(model, rng=rng)",
    "compiling + gradient": "jit(jax.grad(interop.jax_log_density(model)))(points[0])",
    "6 * regression": "new_quantifier.fit(features, groups)",
    "sort": """
        result.interval()
        result.interval(kind='hdi')
        result.quantile(levels)
        result.cov()
        result.corr()
        result.median
        result.rates
        result.selected
        result.draws('density')
        unfolded.refolded()
        result.check()
        uncertain.uncertainty_breakdown()
        result.density()
        result.functional(np.argmax)
        result.rebin(halves).interval()
        on_grid.marginal('x').interval()
        on_grid.conditional({'x': (0, 3)}).interval()
        diagnostics.rhat(chains)
        diagnostics.ess(chains)
        diagnostics.mcse(chains)
        diagnostics.autocorr_time(chains)
        diagnostics.autocorr_function(chains)
        diagnostics.nested_rhat(chains, 2)
        diagnostics.psis(np.log(draws[:, k // 2]))
        mixture.diagnostics
    """,
    "savez": """
        result.save(folder / 'result.npz')
        estimate.save(folder / 'estimate.npz')
        mixture.save(folder / 'mixture.npz')
        load(saved)
        load(saved_mixture)
        result.to_dict()
        interop.to_hist(result)
        interop.to_qp(result)
        interop.to_sacc(result)
    """,
    "401 * fits_table": """
        interop.to_cosmosis(result).writeto(folder / 'nz.fits', overwrite=True)
    """,
    "normals": """
        mixture.density(edges)
        mixture.to_bins(bins)
        mixture.components()
    """,
    "agreement": """
        mixture.similarity()
    """,
    "figure": """
        drawn(result.plot())
        drawn(result.plot(smooth=True, stack=True))
        drawn(result.plot_individual(0))
        drawn(on_grid.plot())
        drawn(estimate.plot())
        drawn(plotting.prior_predictive(LogisticGP(), bins, rng=rng))
        drawn(mixture.plot())
        drawn(mixture.plot_counts())
        drawn(mixture.plot_similarity())
    """,
    "4 * figure": """
        drawn(result.plot_trace(range(4)))
        drawn(mixture.plot_trace())
    """,
    "panels": "drawn(result.plot_corner(range(4)))",
}

# These do not depend on the size, or at the large one would only repeat the work of another case.
SMALL_ONLY = {
    "fit": """
        infer(lk, Dirichlet.from_counts(reference), rng=rng)
        infer(lk, Dirichlet.adaptive(), rng=rng)
        inference.Auto(model, rng=rng).run()
        inference.Laplace(model, rng=rng).run(check=False)
        samplers.HMC(model, rng=rng).run()
        samplers.NUTS(model, rng=rng).run()
        samplers.Gibbs(model, rng=rng).run()
        samplers.Cut(PopulationModel(lk, selection=cut), rng=rng).run()
        PopulationEstimator(rng=0).fit(lk)
        infer_mixture(counts[:50], prior=poisson_prior, rng=rng)
        infer_mixture(pairs[:50], rng=rng)
        infer_mixture(lk.subset(np.arange(50)), rng=rng)
        infer_mixture(few, selection=lambda z: 0.5 + special.expit(-z) / 2, rng=rng)
        validation.exact_posterior(Likelihoods(rows[:100, :3] + 0.1), Dirichlet(1))
    """,
    "4 * fit": """
        validation.coverage(simulate.prior_predictive(Dirichlet(1), bins, n), None, 4, rng=rng)
        validation.sbc(simulate.prior_predictive(Dirichlet(1), bins, n), None, 4, rng=rng)
    """,
    "nothing": """
        exact.quantile(levels)
        exact.cdf(0.3)
        ranked.p_values
    """,
    "figure": """
        drawn(covered.plot())
        drawn(ranked.plot())
    """,
}
