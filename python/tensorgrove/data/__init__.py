"""Replay buffers, and the returns and advantages of trajectories."""

from tensorgrove._base._publish import publish_all
from tensorgrove.data._estimators import GAE as GAE
from tensorgrove.data._estimators import TD0Estimator as TD0Estimator
from tensorgrove.data._estimators import TD1Estimator as TD1Estimator
from tensorgrove.data._estimators import TDLambdaEstimator as TDLambdaEstimator
from tensorgrove.data._estimators import ValueEstimatorBase as ValueEstimatorBase
from tensorgrove.data._returns import (
    generalized_advantage_estimate as generalized_advantage_estimate,
)
from tensorgrove.data._returns import reward2go as reward2go
from tensorgrove.data._returns import td0_advantage_estimate as td0_advantage_estimate
from tensorgrove.data._returns import td0_return_estimate as td0_return_estimate
from tensorgrove.data._returns import td1_advantage_estimate as td1_advantage_estimate
from tensorgrove.data._returns import td1_return_estimate as td1_return_estimate
from tensorgrove.data._returns import td_lambda_advantage_estimate as td_lambda_advantage_estimate
from tensorgrove.data._returns import td_lambda_return_estimate as td_lambda_return_estimate

publish_all(__name__)
