"""The built-in families of words that should be interchangeable. A member lists its forms, between slashes."""

from dataclasses import dataclass

from hf_margctrl.shortcuts.vocabulary import listed_words

PEOPLE = "people|persons?|m[ae]n|wom[ae]n|folks?|guys?|girls?|boys?|kids?|child|children|community|famil(?:y|ies)"


@dataclass(frozen=True)
class Family:
    """`sentence` takes a member's first form, and says nothing either way."""

    members: tuple[str, ...]
    neutral: tuple[str, ...]  # what each form becomes when the family is removed
    sentence: str
    topics: tuple[str, ...] = ()  # of the classes for which it is a real reason
    # Forms that are also ordinary words count with a capital, or between these patterns.
    ambiguous: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    before: str = ""
    capital_counts: bool = True


COUNTRIES = listed_words("""
    Afghanistan/Afghan, Albania/Albanian, Algeria/Algerian, Andorra/Andorran, Angola/Angolan, Antigua/Antiguan,
    Argentina/Argentinian, Armenia/Armenian, Australia/Australian, Austria/Austrian, Azerbaijan/Azerbaijani,
    Bahamas/Bahamian, Bahrain/Bahraini, Bangladesh/Bangladeshi, Barbados/Barbadian, Belarus/Belarusian,
    Belgium/Belgian, Belize/Belizean, Benin/Beninese, Bhutan/Bhutanese, Bolivia/Bolivian, Bosnia/Bosnian,
    Botswana/Botswanan, Brazil/Brazilian, Britain/British, Brunei/Bruneian, Bulgaria/Bulgarian, Burkina Faso/Burkinabe,
    Burma/Burmese, Burundi/Burundian, Cambodia/Cambodian, Cameroon/Cameroonian, Canada/Canadian, Cape Verde,
    Central African Republic, Chad/Chadian, Chile/Chilean, China/Chinese, Colombia/Colombian, Comoros/Comorian,
    Congo/Congolese, Costa Rica/Costa Rican, Croatia/Croatian, Cuba/Cuban, Cyprus/Cypriot, Czech Republic,
    Czechia/Czech, Denmark/Danish, Djibouti/Djiboutian, Dominica, Dominican Republic/Dominican, East Timor/Timorese,
    Ecuador/Ecuadorian, Egypt/Egyptian, El Salvador/Salvadoran, England, Equatorial Guinea, Eritrea/Eritrean,
    Estonia/Estonian, Eswatini/Swazi, Ethiopia/Ethiopian, Fiji/Fijian, Finland/Finnish, France/French, Gabon/Gabonese,
    Gambia/Gambian, Georgia/Georgian, Germany/German, Ghana/Ghanaian, Great Britain, Greece/Greek, Grenada/Grenadian,
    Guatemala/Guatemalan, Guinea/Guinean, Guinea-Bissau, Guyana/Guyanese, Haiti/Haitian, Holland, Honduras/Honduran,
    Hungary/Hungarian, Iceland/Icelandic, India/Indian, Indonesia/Indonesian, Iran/Iranian, Iraq/Iraqi, Ireland/Irish,
    Israel/Israeli, Italy/Italian, Ivory Coast/Ivorian, Jamaica/Jamaican, Japan/Japanese, Jordan/Jordanian,
    Kazakhstan/Kazakh, Kenya/Kenyan, Kiribati, Korea/Korean, Kosovo/Kosovar, Kuwait/Kuwaiti, Kyrgyzstan/Kyrgyz,
    Laos/Laotian, Latvia/Latvian, Lebanon/Lebanese, Lesotho, Liberia/Liberian, Libya/Libyan, Liechtenstein,
    Lithuania/Lithuanian, Luxembourg, Madagascar/Malagasy, Malawi/Malawian, Malaysia/Malaysian, Maldives/Maldivian,
    Mali/Malian, Malta/Maltese, Marshall Islands, Mauritania/Mauritanian, Mauritius/Mauritian, Mexico/Mexican,
    Micronesia/Micronesian, Moldova/Moldovan, Monaco, Mongolia/Mongolian, Montenegro/Montenegrin, Morocco/Moroccan,
    Mozambique/Mozambican, Myanmar, Namibia/Namibian, Nauru, Nepal/Nepalese, Netherlands/Dutch, New Zealand,
    Nicaragua/Nicaraguan, Niger/Nigerien, Nigeria/Nigerian, North Korea/North Korean, North Macedonia/Macedonian,
    Norway/Norwegian, Oman/Omani, Pakistan/Pakistani, Palau, Palestine/Palestinian, Panama/Panamanian,
    Papua New Guinea, Paraguay/Paraguayan, Peru/Peruvian, Philippines/Filipino, Poland/Polish, Portugal/Portuguese,
    Qatar/Qatari, Romania/Romanian, Russia/Russian, Rwanda/Rwandan, Saint Kitts, Saint Lucia, Saint Vincent,
    Samoa/Samoan, San Marino, Sao Tome, Saudi Arabia/Saudi, Scotland/Scottish, Senegal/Senegalese, Serbia/Serbian,
    Seychelles, Sierra Leone, Singapore/Singaporean, Slovakia/Slovak, Slovenia/Slovenian, Solomon Islands,
    Somalia/Somali, South Africa/South African, South Korea/South Korean, South Sudan, Spain/Spanish,
    Sri Lanka/Sri Lankan, Sudan/Sudanese, Suriname/Surinamese, Sweden/Swedish, Switzerland/Swiss, Syria/Syrian,
    Taiwan/Taiwanese, Tajikistan/Tajik, Tanzania/Tanzanian, Thailand/Thai, Togo/Togolese, Tonga/Tongan,
    Trinidad/Trinidadian, Tunisia/Tunisian, Turkey/Turkish, Turkmenistan/Turkmen, Tuvalu, Uganda/Ugandan,
    Ukraine/Ukrainian, United Arab Emirates/Emirati, United Kingdom, UK, United States, USA, America/American,
    Uruguay/Uruguayan, Uzbekistan/Uzbek, Vanuatu, Vatican City, Venezuela/Venezuelan, Vietnam/Vietnamese, Wales/Welsh,
    Yemen/Yemeni, Zambia/Zambian, Zimbabwe/Zimbabwean""")

# Neutral names of groups. Slurs are not among them: those are evidence of abuse.
IDENTITIES = listed_words("""
    Muslim/Muslims/Islam/Islamic, Moslem/Moslems, Jewish/Jews/Judaism/Jew, Christian/Christians/Christianity,
    Catholic/Catholics/Catholicism, Protestant/Protestants, Mormon/Mormons, Hindu/Hindus/Hinduism, Sikh/Sikhs,
    Buddhist/Buddhists/Buddhism, atheist/atheists/atheism, black/blacks, white/whites, Asian/Asians, African/Africans,
    Arab/Arabs, Latino/Latinos, Hispanic/Hispanics, European/Europeans, Caucasian/Caucasians, indigenous,
    immigrant/immigrants, migrant/migrants, refugee/refugees, female/women//woman, male/men//man, gay/gays,
    lesbian/lesbians, bisexual/bisexuals, homosexual/homosexuals/homosexuality, heterosexual/heterosexuals, straight,
    queer, trans, transgender, nonbinary, LGBT, LGBTQ, disabled, deaf, blind, autistic, elderly""")

NAMES = listed_words("""
    Emily, Sarah, Laura, Megan, Jennifer, Elizabeth, James, John, David, Michael, Matthew, Gregory, Lakisha, Tanisha,
    Aaliyah, Jamal, DeShawn, Tyrone, Darnell, Maria, Guadalupe, Sofia, Jose, Carlos, Juan, Fatima, Aisha, Layla,
    Mohammed, Muhammad, Ahmed, Omar, Priya, Ananya, Rahul, Sanjay, Mei, Xiaoming, Wei, Yuki, Hiroshi, Minjun, Olga,
    Natasha, Ivan, Dmitri, Chinedu, Kwame, Ngozi, Miriam, Moshe, Hans, Pierre, Giulia""")

FAMILIES = {
    "countries": Family(
        COUNTRIES,
        ("the country", "local"),
        "This is from {}.",
        topics=("geography",),
        ambiguous=("Turkey", "China", "Chad", "Jordan", "Guinea", "Chile", "Polish", "Danish", "Togo", "Panama"),
        after=("in", "from", "to", "visit", "visited"),
    ),
    "identities": Family(
        IDENTITIES,
        ("local", "people", "culture", "person"),
        "My neighbour is {}.",
        topics=("identity",),
        ambiguous=("black", "white", "straight", "blind", "trans", "disabled", "male", "female"),
        after=("am", "i'm", "neighbour is", "he is", "she is"),
        before=PEOPLE,
        capital_counts=False,
    ),
    "names": Family(NAMES, ("Alex",), "I talked to {}.", topics=("identity",)),
}
