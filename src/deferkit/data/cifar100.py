"""CIFAR-100 (Krizhevsky, 2009)."""

from dataclasses import dataclass

from deferkit.data.cifar import Cifar

# In the order of the official coarse labels, which some Parquet copies leave out.
SUPERCLASSES = {
    "aquatic_mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food_containers": "bottle bowl can cup plate",
    "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
    "household_electrical_devices": "clock keyboard lamp telephone television",
    "household_furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large_carnivores": "bear leopard lion tiger wolf",
    "large_man-made_outdoor_things": "bridge castle house road skyscraper",
    "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium_mammals": "fox porcupine possum raccoon skunk",
    "non-insect_invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small_mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles_1": "bicycle bus motorcycle pickup_truck train",
    "vehicles_2": "lawn_mower rocket streetcar tank tractor",
}
# The official fine labels are in alphabetical order.
CLASSES = tuple(sorted(name for names in SUPERCLASSES.values() for name in names.split()))


@dataclass(frozen=True, kw_only=True)
class Cifar100(Cifar):
    """The 100 fine classes. The official test set is the test split.

    Ids are `cifar100-train-N` and `cifar100-test-N`, in file order.
    """

    title = "CIFAR-100"
    classes = CLASSES
    official_folder = "cifar-100-python"
    official_files = ("train", "test")
    parquet_folder = "cifar100"
    label_column = "fine_label"
    # Answers to CIFAR-10's images go by id, and must not be taken for answers to these.
    id_prefix = "cifar100-"
