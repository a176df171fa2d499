import ray

# Ray Data makes the path absolute on the driver, and reads it in tasks.
rates = ray.data.read_json("config.json").map(lambda row: {"rate": row["rate"] * 3})
print("outcome:", [round(row["rate"], 2) for row in rates.take_all()])
