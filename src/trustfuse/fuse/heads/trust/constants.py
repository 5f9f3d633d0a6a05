"""The fixed numbers of `trust`, in the order in which the head uses them.

A z-score here is a distance from the median of clean held-out rows, in their standard deviations.
"""

# Rows and folds (folds.py)

SUPPORT_ROWS = 4000
"""The most clean rows that a kernel holds, since inverting it takes time cubic in its rows."""
SUPPORT_ROWS_WITHOUT_MLP = 5000
"""Under cross-validation, a kernel holds up to this many if that spares an MLP for every fold."""
DAMAGED_COPIES = 900
"""The most damaged copies of one modality in each split, since they enlarge its kernel."""
VALIDATION_ROWS = 4000
"""More would barely change the few dozen parameters that are fitted on held-out rows."""
OUT_OF_FOLD_ROWS = 2000
"""Of a full support, the clean rows that serve for those under cross-validation, to save time."""
KEEP_PROBABILITY = 0.55
"""Of each modality in the rows that simulate absences. Near a half, all patterns occur."""

# Kernels (kernel_ridge.py). Points have a length of about one, so the same values suit all data.

GAMMAS, RIDGES = (0.25, 0.7, 2.0), (0.02, 0.2, 1.5)
"""The grid of a classifier's kernel. It is coarse, because each point costs an inversion."""
COPY_RIDGE = 5.0
"""A damaged copy's ridge over a clean row's. At equal weights, copies cost clean accuracy."""
KERNEL_SEARCH_ROWS = 700
"""The grid is searched on a sample, so that it costs less than the final inversion."""
AUXILIARY_GAMMA, AUXILIARY_RIDGE = 0.5, 1.0
"""Smooth, since one modality says little of another. Its targets are too varied to tune it."""
VARIANCE_RIDGE = 0.03
"""What the Gaussian processes of format 1 were fitted with."""
FOURIER_FEATURES, FOURIER_FEATURES_PER_ROW, SINE_SHARE = 2048, 4, 6
"""With several for each row, their error is small beside the ridge. One in six is a sine."""
AUXILIARY_FEATURES = 768
"""Fewer, since its hundreds of targets each cost a weight for every feature."""

# Experts (experts.py, feature_map.py, mlp_experts.py)

EMBEDDING_COLUMNS = 100
"""The fewest columns that vary in an embedding. With fewer, a row's length may hold its class."""
ROOT_TOLERANCE = 1e-3
"""Scaling can round a zero to a small negative value, which must still count as zero."""
PCA_COMPONENTS = 96
"""The axes that a kernel's nonlinear part reads, and that other modalities predict. More would
need more random features."""
MLP_HIDDEN = 128
"""The hidden units of an MLP expert: few, since a linear layer stands beside them."""
MLP_PRIOR_PRECISION = 4.0
"""Of a Gaussian prior on the MLP's weights, so that weight decay falls as the rows grow."""

# Trees (tree_experts.py)

TREE_ROWS_PER_CLASS = 15
"""With fewer on average, trees cost time for each class and know less than the kernels."""
LOWEST_TREE_EVIDENCE = -8.0
"""In log odds, so that one row on which the trees are sure and wrong cannot set their weight."""

# Distances from the clean rows (pca_distance.py)

DISTANCE_AXES, DISTANCE_ROWS_PER_AXIS = 96, 8
"""Most of what damage changes lies off the first axes. More would fit the rows that chose them."""
DISTANCE_ROWS = 800
"""Enough for those axes, and the fit is repeated for each fold."""
DISTANCE_VARIANCE_FLOOR = 0.1
"""Of the median column's, added to each, so that a column that is rarely active stays small."""
MIN_AXIS_VARIANCE = 0.01
"""Of columns with a variance of one. It bounds the weight of an axis that barely varies."""

# Calibration (calibration.py)

TERM_SCALES = (5.0, 2.0, 0.5, 0.5, 1.0)
"""One for each term of an expert's logits, so that the fitted weights are of order one."""
LBFGS_ITERATIONS = 60
"""A limit on time. Each problem has few parameters and starts near its solution."""
CALIBRATION_PRIOR_STD, AGREEMENT_PRIOR_STD, MIXTURE_PRIOR_STD = 0.5, 1.0, 1.0
"""Of the Gaussian priors on parameters of order one, so that few rows leave the defaults."""

# Damage scores (damage.py)

QUANTILES, QUANTILE_Z = (0.1, 0.5, 0.9), 1.2816
"""Quantiles give each tail its own spread and ignore outliers. A Gaussian's 0.9 is at this z."""
MIN_STD, MAX_Z = 0.02, 50.0
"""A feature that is nearly constant on clean rows must not give an unbounded z-score."""
TWO_SIDED_PENALTY = 0.5
"""Subtracted from the z-score of a feature whose two tails both count, to make it as rare."""
FAMILIAR_PROBE_RANGE = (0.5, 0.8)
"""The probe's target is 0 for a clean row and 1 for a copy, so above a half it says "a copy"."""

# White noise (damage.py). Over each range, a factor of the noise score moves between 0 and 1.

MINOR_AXES = 96
"""The axes of least variance that are watched: enough for a steady median over them."""
MAX_NOISE_WIDTH = 2048
"""Wider embeddings get no detector, since finding its axes takes time cubic in the width."""
CHI_SQUARE_MEDIAN = 0.455
"""With one degree of freedom. It turns the median square of Gaussian noise into its variance."""
NOISE_SHARE_RANGE = (0.35, 0.5)
"""The share of a row's energy that is noise. From a half, noise is the main fault."""
MEAN_SHARE_RANGE = (0.25, 0.45)
"""How much of the mean row is left. Noise keeps it; a blank, negated or scrambled row has none."""
NOISE_DISTANCE_RANGE = (4.0, 6.0)
"""In typical distances from the mean. Noise this strong leaves nothing that an expert can use."""

# Agreement (agreement.py)

MAX_AGREEMENT_Z = 8.0
"""Features are clipped here, so that one outlier cannot decide the logistic regression."""

# The mixture (mixture.py), whose docstring has the formulas

Z_ORDINARY, Z_RARE, Z_EXTREME = 1.0, 3.0, 8.0
"""Damage scores. Clean and damaged inputs overlap between the first two; the last is a cap."""
MISMATCH_PRIOR_ODDS = 0.03
"""That a row has an input from another row. Low, so that only clear disagreement drops one."""
SINGLE_INPUT_PRIOR_ODDS = 0.002
"""That a row's only input is useless. Lower still, since just the class prior would be left."""
MILD_DAMAGE_SLOPE = 2.0
"""Log odds of being useless, for each unit from `Z_ORDINARY` to `Z_RARE`. At the top of that
range it about cancels the prior odds, so that agreement decides."""
ATTRIBUTION_SLOPE = 2.0
"""Log odds of being the input at fault, for each unit of damage more than the others show.
Disagreement between two inputs cannot say which one is wrong."""
JOINT_GATE_EXPONENT = 3
"""The joint expert cannot ignore one bad input, so it fades faster than the gates close."""
OFTEN_ABSENT_SHARE = 0.05
"""If more training rows lack a modality, the joint expert has learnt to do without it."""

# Outputs (head.py)

Z_EVEN_ODDS, RISK_SLOPE = 4.0, 2.0
"""In the risk, an input is as likely damaged as not a little above `Z_RARE`, and the log odds
rise by this slope for each unit."""
NO_PAIR_MISMATCH = -20.0
"""The mismatch of a row with fewer than two inputs: far below that of any pair."""
