"""The sentences that describe a posterior in printouts, reports and files."""

from steadfact.data.groups import format_groups
from steadfact.data.labels import format_labels
from steadfact.factor.posterior.posterior_data import PosteriorData
from steadfact.factor.posterior.site_transforms import SiteTransform
from steadfact.factor.priors.defaults import LEARNED_LOADING_SCALE
from steadfact.results.formatting import format_count, format_setting

# Above this R-hat, chains that started from different modes are taken to have stayed in them. Heuristic.
_MULTIMODAL_R_HAT = 1.2
_SAMPLER_DESCRIPTIONS = {
    "gibbs": "Gibbs sampling",
    "nuts": "the No-U-Turn sampler",
    "svi": "a variational normal approximation",
}


def format_convergence_message(posterior: PosteriorData) -> str:
    """Summarize the convergence checks, with advice if any failed."""
    if posterior.diagnostics is None:
        return "APPROXIMATE: SVI's intervals can be too narrow. Use another sampler for results."
    table = posterior.diagnostics.table
    max_r_hat = table["r_hat"].max()
    failed_checks = posterior.diagnostics.list_failed_checks()
    if not failed_checks:
        message = f"Converged: R-hat ≤ {max_r_hat:.3f}, bulk ESS ≥ {int(table['ess_bulk'].min())}"
        tail_ess = table["ess_tail"].dropna()
        return message if tail_ess.empty else f"{message}, tail ESS ≥ {int(tail_ess.min())}"
    if posterior.mode_count > 1 and max_r_hat > _MULTIMODAL_R_HAT:
        advice = "Several modes fit about equally well. Try another rank, or a prior that picks one."
    elif posterior.diagnostics.has_saturated_trees:
        advice = "Reparameterize the model so that its sites correlate less, or use a more informative prior."
    else:
        advice = "Ask for more of them, or for a lower rank if a factor is weak."
    return f"NOT CONVERGED: {'; '.join(failed_checks)}. Do not rely on these draws. {advice}"


def _list_dependence_notes(posterior: PosteriorData) -> list[str]:
    groups = posterior.groups
    if groups is None:
        if not (posterior.is_tempered or posterior.has_dependent_rows):
            return []
        cause = "Neighbouring rows depend on each other"
        advice = " If their order means nothing, use rows='independent'."
    else:
        cause = f"Rows depend on each other within {format_groups(groups.group_count, groups.subject_name)}"
        advice = "" if groups.subject_name is None else " To ignore the groups, use rows='independent'."
    if posterior.has_custom_likelihood:
        return [f"{cause}, and the model's own likelihood must say how."]
    size = posterior.effective_size
    return [
        f"{cause}, so the {posterior.map.n} rows count as {size.row_count} "
        f"({size.mean_row_count:.0f} for the means).{advice}"
    ]


def list_notes(posterior: PosteriorData) -> list[str]:
    """Describe each way in which the posterior differs from that of the model as it was specified."""
    fit = posterior.map
    notes = _list_dependence_notes(posterior)
    if posterior.has_learned_scale:
        scope = "; the MAP keeps the fixed one" if posterior.has_fixed_scale_map else ", for the MAP too"
        notes.append(
            f"The rows are few for so many variables, so the loadings' prior scale is learnt{scope}. "
            "Set loading_scale to fix it in both."
        )
    if posterior.fixed_scale_fit is not None:
        notes.append("That MAP shrinks the loadings, so use `point_estimate` for scores and fit statistics.")
    if posterior.has_fallback_map:
        notes.append("This model's density has no mode, so `map` and the axes are those of Prior().")
    if posterior.marginalized_sites:
        notes.append(
            f"The model has values for each row ({format_labels(posterior.marginalized_sites)}), so `map` "
            "holds the mode of each parameter's marginal posterior, estimated from the draws."
        )
    dropped_sites = [
        name for name, transform in posterior.site_transforms.items() if transform is SiteTransform.UNKNOWN
    ]
    if dropped_sites:
        notes.append(
            "Left out, as they change with the factors' axes and cannot be aligned: "
            f"{format_labels(dropped_sites)}. Compute them from the aligned W."
        )
    if fit.constant:
        notes.append(f"Constant, and left out of the likelihood: {format_labels(fit.constant)}")
    return notes


def format_headline(posterior: PosteriorData) -> list[str]:
    """Return the title, the sampler's settings, the convergence message and the notes."""
    fit = posterior.map
    chain_count, draw_count = posterior.sample_shape
    return [
        f"Posterior of a factor analysis ({posterior.model.prior_name}, {fit.rotation or 'unrotated'}), "
        f"rank {fit.rank}, of {fit.n} rows and {len(fit.mean)} variables",
        f"{chain_count} chain(s) of {draw_count} draws by {posterior.sampler_name}, "
        f"{posterior.steps_per_draw} step(s) apart",
        format_convergence_message(posterior),
        *list_notes(posterior),
    ]


def describe_prior(posterior: PosteriorData) -> str:
    """Name the prior that was sampled."""
    name = format_setting(posterior.model.prior)
    return f"{name} with a learnt loading scale" if posterior.has_learned_scale else name


def _describe_map(posterior: PosteriorData) -> str:
    fit = posterior.map
    if not posterior.marginalized_sites:
        description = fit.describe_estimation()
        if posterior.has_fallback_map or posterior.has_fixed_scale_map:
            return description
        # For a learned scale, the fit would name the model's prior alone, or list a scale for each variable.
        return description.replace(
            f"under {format_setting(fit.model.prior)}", f"under {describe_prior(posterior)}", 1
        )
    sentences = [
        f"A factor analysis with {format_count(fit.rank, 'factor')} was fitted to {fit.n} observations of "
        f"{len(fit.mean)} variables. Each parameter was estimated by the mode of its marginal posterior, "
        "from a kernel density estimate of the draws."
    ]
    if fit.rotation and fit.rank > 1:
        sentences.append(f"Loadings were rotated by {fit.rotation}.")
    return " ".join(sentences)


def describe_estimation(posterior: PosteriorData) -> str:
    """Return the sentences of the methods paragraph on the MAP and on the sampling."""
    chain_count, draw_count = posterior.sample_shape
    if posterior.diagnostics is None:
        size = f"{chain_count * draw_count} draws"
    else:
        size = f"{format_count(chain_count, 'chain')} of {draw_count} draws"
    sentences = [
        _describe_map(posterior),
        f"The posterior under {describe_prior(posterior)} was drawn by "
        f"{_SAMPLER_DESCRIPTIONS[posterior.sampler_name]} ({size}), "
        "and the draws were aligned with the mode's axes.",
    ]
    if posterior.has_learned_scale:
        sentences.append(
            "Under the learnt scale, each variable's loadings were "
            f"Normal(0, ({LEARNED_LOADING_SCALE} s)² Λ), "
            f"with s its standard deviation and Λ⁻¹ ~ Wishart({posterior.map.rank + 1}, I)."
        )
    if posterior.fixed_scale_fit is not None:
        sentences.append(
            "The mode under that prior shrinks the loadings, so scores, residuals and communalities are "
            "those of the mode under the fixed default scale."
        )
    if posterior.is_tempered:
        row_count = posterior.effective_size.row_count
        groups = posterior.groups
        scope = "" if groups is None else f" in {format_groups(groups.group_count, groups.subject_name)}"
        sentences.append(
            f"To allow for dependent rows{scope}, the likelihood was tempered to {row_count} rows."
        )
    sentences.append(format_convergence_message(posterior).removesuffix(".") + ".")
    return " ".join(sentences)
