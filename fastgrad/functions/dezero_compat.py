"""The aliases in `functions` that exist only for DeZero programs."""

from fastgrad.functions.linalg.matmul import linear
from fastgrad.functions.math.activations import sigmoid
from fastgrad.functions.math.reductions import mean
from fastgrad.functions.nn.classification import softmax_cross_entropy
from fastgrad.functions.nn.convolution import conv2d
from fastgrad.functions.nn.losses import mean_squared_error
from fastgrad.functions.nn.normalization import batch_norm
from fastgrad.functions.nn.pooling import pooling
from fastgrad.functions.nn.softmax import softmax

average = mean
batch_nrom = batch_norm  # DeZero's spelling
conv2d_simple = conv2d
linear_simple = linear
mean_squared_error_simple = mean_squared_error
pooling_simple = pooling
sigmoid_simple = sigmoid
softmax_simple = softmax
softmax_cross_entropy_simple = softmax_cross_entropy
