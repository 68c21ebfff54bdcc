# Changes nothing: the plan is as the fingerprint derives it.
{}
