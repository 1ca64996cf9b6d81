# Chen's PET-MR baseline: one slice of PET, T1, T2 and FLAIR in, L1 alone. It goes on top of ouyang.yaml.
name: chen_pet_mr
channels: [pet, t1, t2, flair]
slices: 1
adversarial: none
perceptual: false
