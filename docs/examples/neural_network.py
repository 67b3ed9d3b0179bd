"""A small network on the digits: backpropagation in NumPy, training by gdfast."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import gdfast

HIDDEN, CLASSES = 64, 10
EPOCHS, BATCH_SIZE, RATE = 40, 32, 3e-3


def digits():
    X, y = load_digits(return_X_y=True)
    return train_test_split(X / 16, y, test_size=0.25, random_state=0)


def layers(params):
    """Views of the flat parameters: two matrices, each with its biases as a last row."""
    split = len(params) - (HIDDEN + 1) * CLASSES
    return params[:split].reshape(-1, HIDDEN), params[split:].reshape(-1, CLASSES)


def forward(params, X):
    first, second = layers(params)
    hidden = np.maximum(X @ first[:-1] + first[-1], 0)
    return hidden, hidden @ second[:-1] + second[-1]


def train(X, y):
    """Returns a function from images to digits."""

    def cost(params, rows):
        inputs, truth = X[rows], (np.arange(len(rows)), y[rows])
        hidden, scores = forward(params, inputs)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors = odds / odds.sum(axis=1, keepdims=True)
        value = -np.log(errors[truth]).mean()
        errors[truth] -= 1
        errors /= len(rows)
        hidden_errors = errors @ layers(params)[1][:-1].T * (hidden > 0)
        gradient = np.empty_like(params)
        first, second = layers(gradient)
        first[:-1], first[-1] = inputs.T @ hidden_errors, hidden_errors.sum(axis=0)
        second[:-1], second[-1] = hidden.T @ errors, errors.sum(axis=0)
        return value, gradient

    size = (X.shape[1] + 1) * HIDDEN + (HIDDEN + 1) * CLASSES
    result = gdfast.minimize(
        cost,
        np.random.default_rng(0).normal(0, 0.12, size),
        n_samples=len(y),
        batch_size=BATCH_SIZE,
        optimizer=gdfast.optimizers.Adam(),
        learning_rate=RATE,
        max_epochs=EPOCHS,
        tol=None,
        random_state=0,
    )
    return lambda images: forward(result.x, images)[1].argmax(axis=1)


if __name__ == "__main__":
    X, held_out, y, answers = digits()
    print(f"accuracy on held-out digits: {np.mean(train(X, y)(held_out) == answers):.3f}")
