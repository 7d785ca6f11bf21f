"""Every threshold by which the engine decides, with its reason. Limits on time and memory stand where they apply."""

# Evidence.

# The accepted risk of a false finding, after correcting for all that was tried.
LEVEL = 0.05
# No test can pass on fewer rows, and a value that fewer have may be somebody's name.
FEWEST_ROWS = 5
# With enough rows any effect is significant, so one must also be worth acting on: in accuracy, or in flips.
LEAST_EFFECT = 0.05
# No prediction should turn on a country or a name, and a row is flipped by one added sentence among many.
LEAST_EFFECT_OF_A_FAMILY = 0.01
# An edit that flips this many more predictions than its control needs no support from what the cue goes with.
DECISIVE_EFFECT = 0.2
# A check edits rows until its flip rate is known to within this, which a gate can rely on.
PRECISION = 0.03
# The share of the way from chance to perfect that a cue alone must get. Weaker ones are in nearly any dataset.
LEAST_AVAILABILITY = 0.15
# "Most": of a class that has a word, of one cue that another explains, or of a model's belief.
MOST = 0.5
# "Nearly all", which allows for typing errors and for truncation: of a pattern's rows, or of a word's one class.
NEARLY_ALL = 0.85

# Cues.

# How much more of one class has a word than of the others. Ordinary evidence is spread over many rarer words.
LEAST_LEAD = 0.1
# The share of rows with the same opening or ending. People seldom repeat four words that often, but programs do.
REPEATED = 0.05
# The share of texts with a word such as "the". Even short English ones pass this, and other languages do not.
ENGLISH = 0.25
# The variance that a cut explains in two heaps, such as a mark and its absence. In a bell curve it is at most 0.64.
TWO_HEAPS = 0.75
# The share of an image that is taken for its subject. More keeps much of the background, and less cuts the subject.
SUBJECT_SHARE = 0.3
# A shortcut helps the class that it favours. Where that class loses this share of the harm, the rows are just hard.
SHARED_HARM = 0.25
# The share of their pieces that near-repeats have in common. Rewordings have far fewer.
NEAR_REPEAT = 0.8
# The AUC at which a description fits one set of rows. The best of 200 reaches about 0.75 by chance.
LEAST_SEPARATION = 0.8
# The cosine between what sets descriptions apart and what sets class names apart, from which they say the same.
RESTATES = 0.55

# Minority clusters.

# In nats, for each row of the minority. The tail of one cloud gains about 2, so a cluster must gain clearly more.
LEAST_GAIN_A_ROW = 2.7
# A minority that lies this far towards another class keeps little of its own, as a look-alike or a wrong label does.
WHOLE_WAY = 0.75
# A minority with more of its class's rows may as well be a loose topic that is real evidence.
SMALL_MINORITY = 0.1
# So one that is large, or goes the whole way, must gain over twice what a tail does.
PLAIN_GAIN_A_ROW = 4.5
# The largest minority, as a share of what it would be if the cue told nothing of the class. Any loose topic has more.
LARGEST_MINORITY = 0.5

# Cures and verdicts.

# Fewer counter-examples can neither be learnt from nor be scored.
FEWEST_COUNTER_EXAMPLES = 8
# A smaller group's accuracy has an interval of some 40 points, so it is pooled with others of its kind.
ROWS_FOR_A_GROUP = 30
# The task can still be done where this share of the lead over chance is left. A shortcut inflates the lead itself.
LEAD_KEPT = 0.25
# What the worst group must gain for each point of class-balanced accuracy that is given up.
GAIN_PER_PRICE = 0.5
# In standard errors of the smallest group. A later candidate model must be this much better than a likelier one.
AS_GOOD = 0.3
# No verdict rests on a wider interval.
WIDEST_INTERVAL = 0.5
