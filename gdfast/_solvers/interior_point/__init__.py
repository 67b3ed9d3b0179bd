"""A primal-dual interior point method, for piecewise losses with a penalty on rows in memory."""
