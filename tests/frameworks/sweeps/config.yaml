seed: 0
width: 8
