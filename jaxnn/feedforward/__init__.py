"""Dense layers, the multilayer perceptron, embeddings, losses and the delta rule."""

from jaxnn.feedforward.activations import identity, relu, sigmoid, softmax, step, tanh
from jaxnn.feedforward.backpropagation import Backpropagation, delta_rule
from jaxnn.feedforward.layers import Dense, DenseParams, Embedding, EmbeddingParams, OneHot
from jaxnn.feedforward.losses import accuracy, cross_entropy, perplexity, rmse, squared_error
from jaxnn.feedforward.mlp import MLP, MLPParams
from jaxnn.feedforward.regularizers import Dropout, dropout

__all__ = [
    "MLP",
    "Backpropagation",
    "Dense",
    "DenseParams",
    "Dropout",
    "Embedding",
    "EmbeddingParams",
    "MLPParams",
    "OneHot",
    "accuracy",
    "cross_entropy",
    "delta_rule",
    "dropout",
    "identity",
    "perplexity",
    "relu",
    "rmse",
    "sigmoid",
    "softmax",
    "squared_error",
    "step",
    "tanh",
]
