"""Dense layers, the multilayer perceptron, embeddings, losses and the delta rule."""

from jaxnn.feedforward.activations import identity, relu, sigmoid, softmax, step, tanh
from jaxnn.feedforward.backpropagation import Backpropagation, delta_rule
from jaxnn.feedforward.layers import Dense, DenseParams, Embedding, EmbeddingParams
from jaxnn.feedforward.losses import cross_entropy, squared_error
from jaxnn.feedforward.mlp import MLP, MLPParams
from jaxnn.feedforward.regularizers import dropout

__all__ = [
    "MLP",
    "Backpropagation",
    "Dense",
    "DenseParams",
    "Embedding",
    "EmbeddingParams",
    "MLPParams",
    "cross_entropy",
    "delta_rule",
    "dropout",
    "identity",
    "relu",
    "sigmoid",
    "softmax",
    "squared_error",
    "step",
    "tanh",
]
