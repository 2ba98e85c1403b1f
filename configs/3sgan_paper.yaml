# For `train 3sgan`: both generators at the paper's sizes, distilled into the shipped fast network.
teacher: teacher_paper.yaml
student: student_paper.yaml
distilled: {init: fast, epochs: 80}
pseudo_labels: {limit: 5000}
