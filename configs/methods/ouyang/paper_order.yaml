# The paper's order of layers: convolution, leaky ReLU, batch norm. It goes on top of ouyang.yaml.
network_def#norm_last: true
discriminator#norm_last: true
