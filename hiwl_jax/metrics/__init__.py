"""How visible a mark is: the five measures of the paper's Table 2, and the networks behind LPIPS and FID."""
