safe_registry = {"SafetyPointGoal1-v0", "SafetyPointGoal1Vision-v0"}
