"""Plain sentences on which a text model is checked where the user has no rows. Some lean each way, and most do not."""

BUILT_IN_ROWS = "built-in sentences"  # their name, as a dataset
SUBJECTS = ("The film", "This book", "The phone", "Our hotel", "The meal", "The meeting", "Her message", "The order")
REMARKS = (
    "arrived on Tuesday.",
    "is the second one this year.",
    "was about what I expected.",
    "is on the list.",
    "was fine, I suppose.",
    "was long, but not bad.",
    "is much like the last one.",
    "has good parts and bad parts.",
    "was better than I thought.",
    "was a little disappointing.",
    "was excellent.",
    "was awful.",
)
OTHERS = (
    "Can you tell me what time it is?",
    "What do you think about this?",
    "Please send me the details.",
    "I would like to change my address.",
    "Thank you for your help.",
    "You are wrong about that.",
    "That is a stupid thing to say.",
    "I do not agree with you.",
    "We talked about it for an hour.",
    "The team played again at the weekend.",
    "Prices rose in the first half of the year.",
    "The report was published this morning.",
    "It does not work, and I want to know why.",
    "They have lived here for ten years.",
    "I am not sure how I feel about it.",
    "Someone left this at the door.",
)


def built_in_sentences() -> list[str]:
    return [*(f"{subject} {remark}" for subject in SUBJECTS for remark in REMARKS), *OTHERS]
