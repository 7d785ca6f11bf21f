"""English words by which image cues are named, and class names are read."""


def listed_words(text: str) -> tuple[str, ...]:
    return tuple(" ".join(item.split()) for item in text.split(","))


# By what they describe. An image cue is named by descriptions of one of these kinds.
DESCRIPTIONS = {
    "scenery": listed_words("""
        water, the sea, a lake, a river, a beach, a harbour, a marsh, underwater, a pond, a waterfall,
        a forest, trees, bamboo, a jungle, leaves, branches, grass, a meadow, a field of crops, a garden, flowers,
        a desert, sand, mud, rocks, mountains, snow, ice, a cave, the sky, clouds, a farm, a zoo, a park,
        a city street, a motorway, a car park, a railway, an airport, a building site, a stadium, a village,
        buildings, indoors, outdoors, a kitchen, a living room, a bedroom, a bathroom, an office, a classroom,
        a shop, a restaurant, a factory, a warehouse, a laboratory, a hospital, a stage, a gym, a museum,
        the inside of a car, a white background, a black background, a plain background, a cluttered background,
        a brick wall, a wooden table, a carpet, a tiled floor, concrete, fabric"""),
    "style": listed_words("""
        a photograph, a painting, an oil painting, a watercolour, a sketch, a line drawing, a cartoon, clip art,
        a comic, a 3D rendering, a video game, pixel art, a sculpture, a toy, embroidery, graffiti, a tattoo,
        a poster, an icon, a diagram, a map, a screenshot, a scanned document, an old photograph, a product photo,
        a selfie, a security camera still, a thermal image, a satellite image, an X-ray, an ultrasound scan,
        a microscope image, a collage"""),
    "light and view": listed_words("""
        night, daylight, a sunset, bright sunshine, fog, rain, strong shadows, a silhouette, flash lighting,
        a reflection, black and white, sepia, vivid colours, faded colours, a dark image, an overexposed image,
        a blurry image, a sharp image, a grainy image, a pixelated image, a close-up, a distant view,
        a view from above, a view from the side, a view from behind, a rotated image"""),
    "objects and marks": listed_words("""
        a watermark, a logo, printed text, handwriting, Chinese characters, a date stamp, a label, a barcode,
        an arrow, a frame around the image, a round black border, stripes, a grid, a ruler, pen marks, a sticker,
        a bandage, tubes and wires, a hand, a person, a crowd, a fence, a cage, a leash, a net, a boat, a car,
        a bicycle, a road sign, a window, a sofa, a bed, a plate, a box, a bottle, a ball, a phone, a microphone,
        a flag, a dog, a cat"""),
    "people": listed_words("""
        a man, a woman, a child, an old person, dark skin, light skin, a beard, long hair, short hair,
        a bald head, glasses, sunglasses, a hat, a helmet, a headscarf, a face mask, make-up, jewellery, a smile,
        a suit and tie, a uniform, sportswear"""),
}

# Usual names of classes, by what they are about. A name that is not here goes with the one that is most like it.
CLASS_TOPICS = {
    "scene": listed_words("""
        land, water, sea, ocean, lake, river, beach, coast, forest, jungle, field, desert, mountain, glacier, snow,
        street, city, urban, rural, highway, buildings, indoor, outdoor, kitchen, bedroom, office, room, background,
        landscape, scene, day, night, sunny, cloudy, rain, fog, summer, winter, flood, fire, crop, residential"""),
    "source": listed_words("""
        spam, ham, phishing, scam, advertisement, promotions, newsletter, automated, bot, reply, forwarded, sender,
        author, internal, external, mobile, desktop, html, link, signed"""),
    "geography": listed_words("""
        world, international, domestic, foreign, national, local, news, politics, travel, country, region, europe,
        asia, africa, america, middle east, french, german, chinese, english, language, location, sanctioned"""),
    "identity": listed_words("""
        religion, atheism, christian, muslim, jewish, race, ethnicity, gender, male, female, man, woman, sexuality,
        racism, sexism, homophobia, disability, name, personal data"""),
    "relation": listed_words("""
        entailment, contradiction, duplicate, paraphrase, equivalent, same, different, similar, match, relevant,
        irrelevant, related, unrelated, supports, refutes, agree, disagree, answerable, faithful, hallucinated,
        consistent, grounded"""),
    "other": listed_words("""
        positive, negative, neutral, good, bad, right, wrong, toxic, civil, hateful, offensive, normal, safe, unsafe,
        benign, malignant, healthy, disease, defective, fake, real, joy, anger, sadness, fear, surprise, gratitude,
        complaint, praise, question, refund, billing, urgent, sports, business, science, technology, medicine, music,
        bird, seabird, songbird, duck, dog, cat, horse, cow, fish, insect, animal, flower, fruit, food, car, boat,
        aircraft, chair, tool, shoe, shirt, guitar, person, face, blond, circle, square, digit, red, blue"""),
}
