hazards: []
