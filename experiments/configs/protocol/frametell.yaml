# @package _global_
# Our own protocol, which is the defaults of config.yaml.
