"""The short names, such as `petdenoise.GatedUNet`, by which configs and programs find the package's parts.

Stored runs and models hold these names. So a part may move to another module, but its name must stay.
"""

_NAMES_IN = {
    "denoising.model_info": "Domain",
    "denoising.model": "load_model",
    "denoising.series": "denoise_scan",
    "denoising.preprocess": "estimate_noise",
    "denoising.volume": "denoise_volume",
    "evaluation.safety.card": "write_card",
    "evidence.findings": "find_evidence",
    "evidence.report": "write_report",
    "jobs.batch": "denoise_path",
    "losses.adversarial": "AdversarialLoss CriticLoss DiscriminatorLoss FeatureMatchingLoss WassersteinLoss",
    "losses.noise": "NoiseLoss",
    "losses.perceptual": "ContentLoss StatusLoss StyleLoss",
    "losses.saturation": "SaturationLoss",
    "losses.uptake": "UptakeLoss",
    "networks.adapter": "Adapter",
    "networks.classifier": "AmyloidClassifier",
    "networks.diffusion": "ConditionalDiffusion",
    "networks.gated": "GatedUNet",
    "networks.noise_aware": "NoiseAwareUNet",
    "networks.ouyang": "SliceDiscriminator SliceUNet",
    "networks.perception": "Perception VGG16",
    "networks.pt_wgan": "Critic HybridGenerator VolumeUNet",
    "networks.unet": "CompactUNet",
    "scans": "Scan find_scans read_scan to_suv write_scan",
    "simulation.cohort": "Phantoms",
    "simulation.lesions": "LesionKind",
    "training.augment": "KeepGrain MaskPatch Reprocess VaryNoise",
    "training.cohort": "Cohort",
    "training.data.amyloid": "AmyloidSlices VaryQuality",
    "training.data.checks": "checked_cases",
    "training.data.datasets": "tensors_only",
    "training.data.phantoms": "phantom_cases",
    "training.data.rehearsal": "Rehearsed collate_patches",
    "training.data.synthetic": "NoisierScans SharpBrains SimulatedScans cached",
    "training.engine.handlers": "BestModel Checkpoints LossByDose Pictures Progress",
    "training.engine.inferers": "Forward WholeScan voting_scores",
    "training.engine.optimizer": "KernelMuon",
    "training.engine.precision": "require_device",
    "training.objective": "Objective Term",
    "training.patches": "RandomPatch",
    "training.run.classifier": "classifier_for load_classifier save_classifier write_votes",
    "training.run.folder": "close_run open_run",
    "training.run.folds": "cross_validate denoise_held_out record_patients require_unseen",
    "training.run.generators": "as_generator try_network",
    "training.run.origin": "record_origin",
    "training.run.settings": "check_settings declaration one_of require_cohort",
    "training.saving.export": "measure_domain replace_model save_estimator start_from",
    "training.trainer": "Adversary Trainer Validator",
    "training.updater": "Cosine EpochDecay Updater",
    "training.uptake": "InsertCrowd InsertLesions InsertTexture",
    "workflows.engine": "ScanEvaluator Summary",
    "workflows.evaluation": "ReportSaver Trial TrialEvaluator",
    "workflows.inferer": "ScanInferer",
    "workflows.monai_label": "AnswerLabeld",
    "workflows.network": "Denoiser trained_network",
    "workflows.pipeline": "describe_pipeline",
    "workflows.transforms": "ReadScand RestoreGridd SaveScand",
    "workflows.worklist": "Worklist",
}
MODULE_OF = {name: f"petdenoise.{module}" for module, names in _NAMES_IN.items() for name in names.split()}


def full_name(target: str) -> str:
    """A short name with its module, such as `petdenoise.networks.gated.GatedUNet`. Any other name stays as it is."""
    package, _, name = target.partition(".")
    return f"{MODULE_OF[name]}.{name}" if package == "petdenoise" and name in MODULE_OF else target
