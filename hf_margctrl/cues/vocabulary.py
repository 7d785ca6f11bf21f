"""Things that often go with a class without being its reason, in English words."""


def _listed(text: str) -> tuple[str, ...]:
    return tuple(" ".join(item.split()) for item in text.split(","))


# By what they describe. An image cue is named by descriptions of one of these kinds.
DESCRIPTIONS = {
    "scenery": _listed("""
        water, the sea, a lake, a river, a beach, a harbour, a marsh, underwater, a pond, a waterfall,
        a forest, trees, bamboo, a jungle, leaves, branches, grass, a meadow, a field of crops, a garden, flowers,
        a desert, sand, mud, rocks, mountains, snow, ice, a cave, the sky, clouds, a farm, a zoo, a park,
        a city street, a motorway, a car park, a railway, an airport, a building site, a stadium, a village,
        buildings, indoors, outdoors, a kitchen, a living room, a bedroom, a bathroom, an office, a classroom,
        a shop, a restaurant, a factory, a warehouse, a laboratory, a hospital, a stage, a gym, a museum,
        the inside of a car, a white background, a black background, a plain background, a cluttered background,
        a brick wall, a wooden table, a carpet, a tiled floor, concrete, fabric"""),
    "style": _listed("""
        a photograph, a painting, an oil painting, a watercolour, a sketch, a line drawing, a cartoon, clip art,
        a comic, a 3D rendering, a video game, pixel art, a sculpture, a toy, embroidery, graffiti, a tattoo,
        a poster, an icon, a diagram, a map, a screenshot, a scanned document, an old photograph, a product photo,
        a selfie, a security camera still, a thermal image, a satellite image, an X-ray, an ultrasound scan,
        a microscope image, a collage"""),
    "light and view": _listed("""
        night, daylight, a sunset, bright sunshine, fog, rain, strong shadows, a silhouette, flash lighting,
        a reflection, black and white, sepia, vivid colours, faded colours, a dark image, an overexposed image,
        a blurry image, a sharp image, a grainy image, a pixelated image, a close-up, a distant view,
        a view from above, a view from the side, a view from behind, a rotated image"""),
    "objects and marks": _listed("""
        a watermark, a logo, printed text, handwriting, Chinese characters, a date stamp, a label, a barcode,
        an arrow, a frame around the image, a round black border, stripes, a grid, a ruler, pen marks, a sticker,
        a bandage, tubes and wires, a hand, a person, a crowd, a fence, a cage, a leash, a net, a boat, a car,
        a bicycle, a road sign, a window, a sofa, a bed, a plate, a box, a bottle, a ball, a phone, a microphone,
        a flag, a dog, a cat"""),
    "people": _listed("""
        a man, a woman, a child, an old person, dark skin, light skin, a beard, long hair, short hair,
        a bald head, glasses, sunglasses, a hat, a helmet, a headscarf, a face mask, make-up, jewellery, a smile,
        a suit and tie, a uniform, sportswear"""),
}

# Neutral names of groups of people. Slurs and insults are not among them: those are evidence of abuse.
IDENTITY_WORDS = {
    "religion": _listed("""
        muslim, muslims, moslem, moslems, islam, islamic, jew, jews, jewish, judaism, christian, christians,
        christianity, catholic, catholics, protestant, protestants, mormon, mormons, hindu, hindus, sikh, sikhs,
        buddhist, buddhists, atheist, atheists"""),
    "origin": _listed("""
        black, blacks, white, whites, asian, asians, african, africans, arab, arabs, latino, latinos, latina,
        hispanic, hispanics, mexican, mexicans, chinese, indian, indians, european, europeans, caucasian,
        caucasians, indigenous, immigrant, immigrants, migrant, migrants, refugee, refugees, foreigner, foreigners"""),
    "gender and sexuality": _listed("""
        woman, women, man, men, female, females, male, males, girl, girls, boy, boys, gay, gays, lesbian,
        lesbians, bisexual, homosexual, homosexuals, heterosexual, queer, queers, trans, transgender, nonbinary,
        lgbt, lgbtq"""),
    "disability and age": _listed(
        "disabled, deaf, blind, autistic, paralysed, paralyzed, elderly, teenager, teenagers"
    ),
}


def is_identity_word(word: str) -> bool:
    return any(word in words for words in IDENTITY_WORDS.values())
