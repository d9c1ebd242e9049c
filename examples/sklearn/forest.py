"""A scikit-learn model as a protosweep method: any function of (params, seed) will do."""

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split


def train(params: dict, seed: int) -> dict[str, float]:
    images, labels = load_digits(return_X_y=True)
    # The split is fixed, so that no seed's test images are another seed's validation images.
    x, x_rest, y, y_rest = train_test_split(images, labels, train_size=0.4, random_state=0)
    x_val, x_test, y_val, y_test = train_test_split(x_rest, y_rest, train_size=0.5, random_state=0)
    model = RandomForestClassifier(**params, random_state=seed).fit(x, y)
    return {"val/score": model.score(x_val, y_val), "test/score": model.score(x_test, y_test)}
