"""The data sets of images: their forms, their sizes, and where they are downloaded from."""

from metashot.data.datasets import omniglot, pickles
from metashot.data.datasets.image_source import ImageSource
from metashot.data.folders.class_folders import split_folders
from metashot.data.labelled import SPLITS

_PICKLES = (pickles.cache_pickles, pickles.category_pickles, pickles.cifar_pickles, pickles.tiered_files)
_FOLDERS_OR_LISTS = "class folders inside train, val and test folders, or beside lists of each split's classes or files"
_ZENODO = "https://zenodo.org/record/7978538/files"

IMAGE_SOURCES = {
    "mini": ImageSource(
        "miniImageNet",
        (split_folders, pickles.cache_pickles, pickles.category_pickles),
        f"{_FOLDERS_OR_LISTS}; or miniImageNet_category_split_*.pickle",
        ("miniimagenet",),
        images=60_000,
        has_standard_split=True,
        urls={
            f"{_ZENODO}/mini-imagenet-cache-{split}.pkl": size
            for split, size in (("train", 1_145_461_190), ("validation", 292_661_258), ("test", 353_647_539))
        },
    ),
    "tiered": ImageSource(
        "tieredImageNet",
        (split_folders, pickles.tiered_files),
        f"{_FOLDERS_OR_LISTS}; or *_labels.pkl with *_images.npz or *_images_png.pkl",
        ("tieredimagenet",),
        images=779_165,
        has_standard_split=True,
        urls={
            f"{_ZENODO}/tiered-imagenet-{name}": None
            for name in (
                *(f"{split}_{part}.pkl" for split in SPLITS for part in ("images_png", "labels")),
                *pickles.TIERED_NAME_FILES,
            )
        },
    ),
    "omniglot": ImageSource(
        "Omniglot",
        (omniglot.folders_or_zips, omniglot.tfds_records),
        " and ".join(omniglot.PARTS),
        ("omniglot",),
        images=32_460,
        image_size=28,
        channels=1,
        inverted=True,
        quarter_turns=True,
        by_content=True,  # TFDS keeps no file names
        has_standard_split=True,
        takes_listed_files=False,
        split_name="Vinyals's lists",
        random_split={"test": 423, "val": 100},  # MAML's
        urls={
            f"https://github.com/brendenlake/omniglot/raw/master/python/{part}.zip": digest
            for part, digest in omniglot.PARTS.items()
        },
    ),
    "cifar_fs": ImageSource(
        "CIFAR-FS",
        (split_folders, pickles.cifar_pickles),
        f"{_FOLDERS_OR_LISTS}; or CIFAR_FS_*.pickle",
        ("cifar-fs", "cifar100"),
        images=60_000,
        image_size=32,
        has_standard_split=True,
        urls={f"{_ZENODO}/cifar100.zip": None},
        must_be_unzipped=True,
    ),
    "fc100": ImageSource(
        "FC100",
        (split_folders, pickles.fc100_pickles),
        f"{_FOLDERS_OR_LISTS}; or FC100_*.pickle",
        ("fc100",),
        images=60_000,
        image_size=32,
        urls={f"{_ZENODO}/fc100.zip": None},
        must_be_unzipped=True,
    ),
    "cub": ImageSource(
        "CUB",
        (split_folders,),
        _FOLDERS_OR_LISTS,
        ("cub", "CUB_200_2011", "cub200"),
        11_788,
        split_name="as its files state",
    ),
    "folder": ImageSource(
        None,
        (*_PICKLES, pickles.fc100_pickles),
        f"one folder of images for each class; {_FOLDERS_OR_LISTS}; or the pickles of miniImageNet, tieredImageNet, "
        "CIFAR-FS or FC100",
        needs_data_dir=True,
    ),
}
ImageSource.known = tuple(IMAGE_SOURCES.values())
