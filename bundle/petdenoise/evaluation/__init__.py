"""Whether a denoiser can be trusted: lesions, uptake, fidelity and reader studies."""
