"""What a submission means and who may make it; the commands that change jobs; adoption and scans."""
