"""The attention kernels, which `train.attention` names, and the choice among them.

plain    every score in memory; the reference                  dispatch.py
blocked  flash attention in portable JAX, for any device       flash_attention.py
cudnn    cuDNN's fused flash attention, for NVIDIA GPUs        cudnn.py
splash   JAX's splash attention, for TPUs                      splash.py

Two more have no setting: the experts' tiled loop (grouped.py) and DeltaNet's (delta_rule.py).
"""
