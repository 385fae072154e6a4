"""What is kept between runs: wheels, their unpacked files, and notes on them."""
