# Chen's PET-only baseline: one slice in, L1 alone. It goes on top of ouyang.yaml.
name: chen_pet
slices: 1
adversarial: none
perceptual: false
