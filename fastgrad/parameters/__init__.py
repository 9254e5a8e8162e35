"""What `autodiff` and `layers` share: the base class of layers, and the search for Parameters."""
