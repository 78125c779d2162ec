"""The names and phrases from which the synthetic listings and reviews are sampled."""

from typing import NamedTuple


class Area(NamedTuple):
    """A neighbourhood, with its offset from the city's centre."""

    name: str
    east_km: float
    north_km: float
    overview: str


class Theme(NamedTuple):
    """A latent category of listing, which determines its name, description and amenities."""

    adjectives: tuple[str, ...]
    property_types: tuple[str, ...]
    highlights: tuple[str, ...]
    descriptions: tuple[str, ...]
    amenities: tuple[str, ...]
    min_beds: int


AREAS = (
    Area("Old Harbour", 0.0, -1.0, "Fishing boats, a morning market and cafés along the quay."),
    Area(
        "Lantern Hill", -1.8, 1.2, "Steep lanes and painted houses, with the best sunsets in town."
    ),
    Area("Saffron Quarter", 1.4, 0.6, "Spice shops, tiled courtyards and late dinners outdoors."),
    Area("Willowbank", -3.8, -0.4, "A leafy stretch of the river, with a towpath for long walks."),
    Area("Glassworks", 3.6, 1.8, "Former workshops that now hold galleries and small breweries."),
    Area("Heron Sands", 3.4, -1.8, "Dunes and a long beach at the far end of the tram line."),
    Area("College Green", 0.2, 2.9, "Bookshops, museums and lawns around the old university."),
    Area(
        "Orchard Vale", -3.2, 3.4, "Apple orchards and farm shops where the city meets the hills."
    ),
)

THEMES = {
    "garden": Theme(
        ("Quiet", "Leafy", "Peaceful", "Hidden"),
        ("cottage", "garden flat", "bungalow"),
        ("a rose garden", "a fig tree", "a shady patio", "a hammock"),
        (
            "A quiet retreat that opens onto a private garden full of flowers.",
            "Wake to birdsong and take breakfast under the trees in the garden.",
            "Un refuge paisible, avec un jardin fleuri et une terrasse ombragée.",
        ),
        ("Backyard", "Hammock", "Outdoor dining area", "BBQ grill"),
        2,
    ),
    "sea": Theme(
        ("Breezy", "Sunlit", "Airy", "Whitewashed"),
        ("boathouse", "beach house", "apartment"),
        ("sea views", "a sunset balcony", "two kayaks", "an ocean terrace"),
        (
            "Watch the waves from the balcony, then walk down for a swim in the sea.",
            "Every window looks over the ocean, and beach towels are waiting for you.",
            "Una casa luminosa con vistas al mar, a pocos pasos de la playa.",
        ),
        ("Sea view", "Beach essentials", "Kayak", "Outdoor shower"),
        2,
    ),
    "family": Theme(
        ("Roomy", "Cheerful", "Friendly", "Spacious"),
        ("family home", "townhouse", "farmhouse"),
        ("a playroom", "bunk beds", "a treehouse", "a big kitchen"),
        (
            "Plenty of room for the whole family, with toys and books for the children.",
            "A safe and spacious house for parents and kids, close to a playground.",
            "Ein großes Haus für die ganze Familie, mit Spielzimmer und Kinderbett.",
        ),
        ("Crib", "High chair", "Board games", "Free parking"),
        4,
    ),
    "work": Theme(
        ("Modern", "Smart", "Bright", "Minimal"),
        ("studio", "city flat", "suite"),
        ("a standing desk", "fast wifi", "a home office", "an espresso bar"),
        (
            "Made for business trips, with a proper desk, a monitor and fast internet.",
            "A modern base for remote work, with self check-in at any hour.",
            "Современная студия для работы, с удобным столом и быстрым интернетом.",
        ),
        ("Dedicated workspace", "Self check-in", "Elevator", "Coffee maker"),
        1,
    ),
    "art": Theme(
        ("Painter's", "Bohemian", "Colourful", "Poet's"),
        ("loft", "atelier", "attic"),
        ("a piano", "skylights", "vinyl records", "a library"),
        (
            "An artist's loft with high ceilings, original paintings and old records.",
            "Exposed brick, shelves of books and a piano, near music bars and galleries.",
            "天井が高く、絵画とレコードに囲まれた芸術家のアトリエです。",
        ),
        ("Piano", "Record player", "Books and reading material", "Sound system"),
        1,
    ),
    "spa": Theme(
        ("Romantic", "Snug", "Candlelit", "Serene"),
        ("hideaway", "cabin", "lodge"),
        ("a hot tub", "a sauna", "a fireplace", "a copper bath"),
        (
            "A romantic escape for two, with a hot tub and a wood fire for cold nights.",
            "Unwind in the private sauna, then share a glass of wine by the fireplace.",
            "适合情侣的浪漫小屋，有私人桑拿、热水浴缸和温暖的壁炉。",
        ),
        ("Hot tub", "Sauna", "Indoor fireplace", "Bathtub"),
        1,
    ),
}

COMMON_AMENITIES = ("Wifi", "Kitchen", "Heating", "Washer", "TV", "Hair dryer", "Iron")

# For each price level: the median nightly price, and a sentence of the description.
PRICE_LEVELS = (
    (55, "Simple, clean and easy on the budget."),
    (110, "Comfortable, with all you need for a few days."),
    (230, "Finished to a luxury standard, with fine linen."),
)

# For each language, the (openings, endings) of a negative, a neutral and a positive review.
REVIEW_PHRASES = {
    "en": (
        (
            ("The place was dirty and very noisy.", "Nothing worked and nobody answered us."),
            ("We will never come back.", "A terrible stay from start to finish."),
        ),
        (
            ("The room was fine but a little small.", "A decent place, though the bed is hard."),
            ("It was okay for one night.", "Not bad, but nothing special."),
        ),
        (
            ("We loved every minute here.", "A beautiful home, spotless and calm.", "What a gem!"),
            (
                "We will gladly come back.",
                "The host was wonderful.<br/>Thank you!",
                "Perfect stay.",
            ),
        ),
    ),
    "fr": (
        (("Le logement était sale et bruyant.",), ("Un séjour horrible.", "À éviter absolument.")),
        (("Le logement est correct, mais petit.",), ("Ça va pour une nuit.", "Rien de spécial.")),
        (
            ("Nous avons adoré notre séjour.", "Un endroit magnifique et très propre."),
            ("Nous reviendrons avec plaisir.", "Merci pour cet accueil chaleureux !"),
        ),
    ),
    "es": (
        (
            ("El piso estaba sucio y había ruido.",),
            ("No volveremos nunca.", "Una pésima estancia."),
        ),
        (("El piso está bien, pero es pequeño.",), ("Vale para una noche.", "Nada especial.")),
        (
            ("Nos encantó la casa y el barrio.", "Un lugar precioso y muy limpio."),
            ("Volveremos sin duda.", "¡Muchas gracias por todo!"),
        ),
    ),
    "de": (
        (("Die Wohnung war schmutzig und laut.",), ("Nie wieder.", "Ein furchtbarer Aufenthalt.")),
        (("Die Wohnung ist in Ordnung, aber klein.",), ("Für eine Nacht reicht es.", "Ganz okay.")),
        (
            ("Wir haben uns sehr wohl gefühlt.", "Eine wunderschöne und saubere Wohnung."),
            ("Wir kommen gerne wieder.", "Vielen Dank für die schöne Zeit!"),
        ),
    ),
    "ru": (
        (("В квартире было грязно и шумно.",), ("Больше не приедем.", "Ужасное место.")),
        (("Квартира нормальная, но тесная.",), ("На одну ночь подойдёт.", "Ничего особенного.")),
        (
            ("Нам всё очень понравилось.", "Прекрасная, чистая и уютная квартира."),
            ("Обязательно приедем снова.", "Большое спасибо за тёплый приём!"),
        ),
    ),
    "zh": (
        (("房间很脏，晚上也很吵。",), ("再也不会来了。", "非常糟糕的体验。")),
        (("房间还可以，就是有点小。",), ("住一晚还行。", "没有什么特别的。")),
        (
            ("我们非常喜欢这个地方。", "房子很漂亮，也很干净。"),
            ("下次一定还会再来。", "谢谢房东的热情招待！"),
        ),
    ),
    "ja": (
        (("部屋が汚くて、うるさかったです。",), ("二度と泊まりません。", "最悪の滞在でした。")),
        (("部屋は普通ですが、少し狭いです。",), ("一泊なら十分です。", "まあまあでした。")),
        (
            ("とても素敵な滞在になりました。", "清潔で居心地のよいお部屋でした。"),
            ("またぜひ泊まりたいです。", "ありがとうございました！"),
        ),
    ),
}
LANGUAGE_PROBABILITIES = {
    "en": 0.58,
    "fr": 0.1,
    "es": 0.09,
    "de": 0.08,
    "ru": 0.05,
    "zh": 0.05,
    "ja": 0.05,
}
CANCELLATION_NOTICE = (
    "The host canceled this reservation 3 days before arrival. This is an automated posting."
)
