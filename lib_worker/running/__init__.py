"""Running stations: the floor decides when, a station run says what, and runners call the steps."""
