"""Which folders are classes, and which images are scored."""

import pytest
from PIL import Image

from experiments.errors import ExperimentError

from .loading import load


def lay_out(root, patterns):
    """Five images in each folder, as bright as its pattern's place. * is both cats and dogs."""
    for place, pattern in enumerate(patterns.split()):
        for name in {pattern.replace("*", each) for each in ("cats", "dogs")}:
            (root / name).mkdir(parents=True, exist_ok=True)
            for index in range(5):
                Image.new("L", (2, 2), place).save(root / name / f"{index}.png")
    return root


def sources(data):
    """The places of the patterns that were trained on, and of those that were scored."""
    return tuple(split.images.unique().tolist() for split in (data.train, data.test))


@pytest.mark.parametrize(
    "patterns",
    [
        "train/* val/*",
        "Train/* Test/*",
        "Training/* Testing/*",
        "train/* eval/*",
        "TrainSet/* TestSet/*",
        "pets_train2017/* pets_val2017/*",
        "train/* val/* test/*",
        "train/* valid/* test",
        "train/* test/* eval/* train_augmented/*",
        "Training/* Validation/* Testing/*",
        "archive/pets/train/* archive/pets/test/*",
        "seg_train/seg_train/* seg_test/seg_test/* seg_pred/seg_pred",
        "train/*/images val/*",
        "*/train */test",
        "archive/*/Training archive/*/val archive/*/test",
    ],
)
def test_the_users_own_split_is_scored(patterns, tmp_path):
    data = load(lay_out(tmp_path, patterns))
    assert (data.classes, sources(data)) == (["cats", "dogs"], ([0], [1]))
    assert data.train.labels == data.test.labels == [0] * 5 + [1] * 5


def test_the_choice_is_printed(tmp_path, capsys):
    load(lay_out(tmp_path, "train/* val/* test/*"))
    printed = capsys.readouterr().out
    assert f"on {tmp_path / 'train'} (cats, dogs) and scoring {tmp_path / 'val'}" in printed
    assert f"not using {tmp_path / 'test'}" in printed


@pytest.mark.parametrize(
    "patterns", ["train/* val/dogs", "*/train dogs/test", "train/* val/x/dogs"]
)
def test_a_test_split_with_fewer_classes_keeps_their_labels(patterns, tmp_path):
    assert load(lay_out(tmp_path, patterns)).test.labels == [1] * 5


@pytest.mark.parametrize(
    ("patterns", "classes"),
    [
        *(
            (patterns, "cats dogs")
            for patterns in ("*", "archive/*", "train/*", "train/* new", "*/images", "*/*")
        ),
        ("cats/persian cats/tabby dogs/pug dogs/collie", "cats dogs"),
        ("bus train", "bus train"),
        ("valid invalid", "invalid valid"),
        ("a b c freight_train test_tube", "a b c freight_train test_tube"),
        ("train/bus train/train test/bus test/train", "bus train"),
        ("bus/train bus/test train/train train/test", "bus train"),
    ],
)
def test_the_classes(patterns, classes, tmp_path):
    assert load(lay_out(tmp_path, patterns)).classes == classes.split()


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ("cats", "two or more classes"),
        ("lernen/* prüfen/*", "lernen, prüfen look like splits"),
        ("a/a/* b/b/*", "look like splits"),
        ("a/* a/birds b/* b/fish", "look like splits"),
        ("train/* holdout/*", "look like splits"),
        ("train/* test_a/* test_b/*", "look like splits"),
        ("val/* test/*", "look like splits"),
        ("*/indoor */outdoor", "If cats, dogs are the classes"),
        ("a/train/* a/test/* b/train/* b/test/*", "look like splits"),
        ("train/a/* train/b/*", "look like splits"),
        ("bus car train/steam train/electric", "look like splits"),
        ("* test", "test is named like a split"),
        ("Training Testing", "named like a split"),
        ("seg_train/* seg_test", "names suggest splits"),
        ("*_train *_test", "names suggest splits"),
        ("*/*_train */*_test", "may be splits"),
        ("* */test", "may be splits"),
        ("* holdout/*", "named like the classes beside it"),
        ("train/* test", "have no labels"),
        ("Training/* Testing/unknown", "have no labels"),
        ("train/* val/* val/birds", r"lacks: \['birds'\]"),
        ("train/* val/cats val/Dogs", r"lacks: \['Dogs'\]"),
    ],
)
def test_a_doubtful_layout_stops_the_run(patterns, message, tmp_path):
    with pytest.raises(ExperimentError, match=message):
        load(lay_out(tmp_path, patterns))


@pytest.mark.parametrize(
    ("patterns", "train", "test"),
    [
        ("a/* b/*", "a", "b"),
        ("a/* b/*", "", "b"),
        ("train/* test/* val/*", "", "test"),
        ("* holdout/*", "", "holdout"),
        ("a/a/* b/b/*", "a", "b"),
    ],
)
def test_the_user_may_name_the_test_split(patterns, train, test, tmp_path):
    data = load(lay_out(tmp_path, patterns) / train, test_data=str(tmp_path / test))
    assert (data.classes, sources(data)) == (["cats", "dogs"], ([0], [1]))


@pytest.mark.parametrize(
    ("test", "message"), [("a", "contains the training images"), ("b", "must be a folder")]
)
def test_a_wrong_test_split_is_refused(test, message, tmp_path):
    with pytest.raises(ExperimentError, match=message):
        load(lay_out(tmp_path, "a/*") / "a", test_data=str(tmp_path / test))


def test_the_user_may_name_the_classes(command, checkpoint, tmp_path):
    folder = lay_out(tmp_path / "pets", "*/indoor */outdoor")
    command("train tiny-cnn se --epochs 1 --batch-size 8 --top-level-classes --data", folder)
    assert checkpoint()["settings"]["classes"] == ["cats", "dogs"]


@pytest.mark.parametrize(("kept", "message"), [(0, "cats holds no images"), (1, "has one image")])
def test_a_class_needs_two_images(kept, message, tmp_path):
    for path in sorted(lay_out(tmp_path, "*").glob("cats/*"))[kept:]:
        path.unlink()
    with pytest.raises(ExperimentError, match=message):
        load(tmp_path)


def test_a_link_to_a_parent_folder_is_named(tmp_path):
    (lay_out(tmp_path, "*") / "cats/all").symlink_to(tmp_path)
    with pytest.raises(ExperimentError, match="all is a link"):
        load(tmp_path)
